"""Whether an environment fits the data, and which references may score it."""

from __future__ import annotations

import logging
from typing import Any

from offbench.contract.spaces import ActionSpace, ObservationSpace, Part
from offbench.envs.choice import Choice
from offbench.envs.description import Environment
from offbench.support.errors import OffbenchError

NO_ENVIRONMENT = "none"

log = logging.getLogger(__name__)


def choose_environment(own: Environment | None, wanted: Any) -> Environment | None:
    """The data's `own` environment, unless the user gives a `Choice`, a name or a factory."""
    choice = wanted if isinstance(wanted, Choice) else Choice.of(wanted)
    found = _named(own, choice)
    if found is None:
        if choice.kwargs or choice.references:
            raise OffbenchError("--env-kwargs and --reference-returns need an --env.")
        return None
    changed = choice.applied_to(found)
    if found.references and not changed.references:
        log.warning("With other arguments, %s gives raw returns and no score.", found.id)
    return changed


def _named(own: Environment | None, choice: Choice) -> Environment | None:
    name = choice.env
    if name is None:
        return own
    if isinstance(name, str) and name.lower() == NO_ENVIRONMENT:
        return None
    from offbench.envs.build import named_by_user

    chosen = named_by_user(name)
    if own and own.id == chosen.id:
        # Naming it vouches for the registered code alone, and wrappers may change the returns.
        if not own.wrappers:
            return own.replace(entry_point=None)
        log.warning("%s is used without the dataset's wrappers, so it gives no score.", own.id)
        return own.replace(entry_point=None, wrappers=(), references=None)
    if own and own.references and not choice.references:
        log.warning(
            "The data's reference returns belong to %s, so %s gives raw returns and no score.",
            own.id,
            chosen.id,
        )
    return chosen


def fitted_actions(
    env: Any, name: str, observations: ObservationSpace, actions: ActionSpace
) -> ActionSpace:
    """The environment's actions; an error if either of its spaces misfits."""

    def refuse(what: str, theirs: object, ours: object) -> OffbenchError:
        return OffbenchError(
            f"The environment {name} does not fit the data: its {what} are {theirs}, and the "
            f"data's are {ours}. Choose another with --env."
        )

    offered = ObservationSpace.of_gym(env.observation_space, images=True)
    parts = {part.key: part for part in offered.parts}
    differs = not all(p.key in parts and _alike(p, parts[p.key]) for p in observations.parts)
    if differs or not set(observations.images) <= set(offered.images):
        raise refuse("observations", offered, observations)

    accepted = ActionSpace.of_gym(env.action_space)
    if accepted.discrete and actions.discrete:
        fits = set(actions.values or ()) <= set(accepted.values or ())
        fits = fits and (accepted.size == actions.size or not actions.declared)
    else:
        fits = (accepted.type, accepted.size) == (actions.type, actions.size)
        if fits and actions.declared and accepted.declared:
            ours, theirs = actions.bounds(), accepted.bounds()
            fits = bool((ours[0] >= theirs[0]).all() and (ours[1] <= theirs[1]).all())
    if not fits:
        raise refuse("actions", accepted, actions)
    return accepted.replace(columns=actions.columns)


def _alike(first: Part, second: Part) -> bool:
    """A grid fits its flattened form, and not one with its axes in another order."""
    grids = {tuple(n for n in part.shape if n > 1) for part in (first, second)} - {
        (first.size,),
        (),
    }
    return (first.size, first.categories) == (second.size, second.categories) and len(grids) < 2
