"""What is known of a named dataset without its data: its domain, and where it is scored."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from offbench.catalog import listing
from offbench.data.origin import Origin
from offbench.envs.choice import Choice
from offbench.envs.description import Environment, domain_of
from offbench.support.errors import OffbenchError

if TYPE_CHECKING:
    import gymnasium as gym


def make_env(dataset: str, *, allow_entry_points: bool = False, **arguments: Any) -> gym.Env:
    """The Gymnasium environment that scores a dataset, with its time limit.

    `arguments`, such as `render_mode` or `max_episode_steps`, go to the environment.
    """
    from offbench.envs import build

    environment = Choice(kwargs=arguments).applied_to(environment_of(dataset))
    return build.make_env(environment, allow_entry_points)


def environment_of(dataset: str) -> Environment:
    if (origin := known_origin(dataset)) is None:
        from offbench.catalog.named import minari_origin

        origin = minari_origin(dataset)
    if origin.environment is None:
        raise OffbenchError(f"{dataset} names no environment.")
    return origin.environment


def known_origin(name: str) -> Origin | None:
    """Of a dataset that offbench lists."""
    if name in listing.built_in():
        environment = listing.built_in()[name].environment
        return Origin(id=name, environment=environment, domain=domain_of(environment.id))
    if name in listing.remade() or name in listing.d4rl() or name in listing.ogbench():
        from offbench.catalog.readers import d4rl, ogbench

        original = listing.original_id(name)
        reader = d4rl if original in listing.d4rl() else ogbench
        return reader.origin_of(original).replace(id=name)
    if name == listing.PUSHT:
        from offbench.catalog.readers.pusht import ENVIRONMENT

        return Origin(id=name, environment=ENVIRONMENT, task="pusht")
    return None
