"""Every layout: the keys that it is known by, what they mean there, and what it needs mended."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from offbench.contract.spaces import ActionSpace
from offbench.logs.fields import fold
from offbench.logs.layouts import alignment, buffers
from offbench.logs.layouts.rows import Rows, marking_ends
from offbench.logs.layouts.stacks import TIME_AXES, is_stack, unstack
from offbench.logs.log import Log
from offbench.logs.naming import Names, Roles
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError, unknown


@dataclass(frozen=True)
class Layout:
    name: str
    # Each is a whole signature: patterns for folded keys. ! marks one that must be absent, and
    # = one that holds a lone value.
    signatures: tuple[str, ...] = ()
    names: Names = field(default_factory=dict)  # in place of the usual spellings
    arrange: Callable[[Rows, Roles], None] | None = None  # brings arrays to one row a step
    choose: Callable[[Log], str] | None = None  # among layouts with these keys, by the values
    mend: Callable[[Log, ReadOptions], None] | None = None  # once the rows are in order


def recognise(keys: Iterable[str], lone: Iterable[str], options: ReadOptions) -> Layout:
    if options.layout:
        if options.layout not in LAYOUTS:
            raise unknown("layout", options.layout, LAYOUTS, f"There are: {', '.join(LAYOUTS)}.")
        return LAYOUTS[options.layout]
    present = {*map(fold, keys), *(f"={fold(key)}" for key in lone)}

    def holds(term: str) -> bool:
        pattern = re.compile(term.removeprefix("!"))
        return any(map(pattern.fullmatch, present)) != term.startswith("!")

    fits = (lay for lay in LAYOUTS.values() for s in lay.signatures if all(map(holds, s.split())))
    return next(fits, LAYOUTS["flat"])


def _mend_stable_baselines(log: Log, options: ReadOptions) -> None:
    if not log.facts.get("handle_timeout_termination", True):  # then `timeouts` is never set
        log.fields.pop("truncated", None)
    buffers.rescale_actions(log, options)


def _arrange_torchrl(rows: Rows, roles: Roles) -> None:
    if is_stack(rows, roles, in_an_episode=True):
        unstack(rows, roles, time_axis=1)


def _arrange_scope(rows: Rows, roles: Roles) -> None:
    """Its trajectories are of one length, and go on after they are done."""
    length, steps = rows.integers(rows.find("step_per_trajectory")), rows.length(roles.actions[0])
    limit = rows.integers(roles.single.get("truncated"))
    if length is not None and length.size == 1 and length[0] > 0 and not steps % length[0]:
        cut = marking_ends(np.repeat(length, steps // length[0]))
        if limit is not None and np.array_equal(limit, cut):
            rows.marks["cut"], rows.shape = cut, "stacked"


def _mend_scope(log: Log, options: ReadOptions) -> None:
    if "action_type" in log.facts:
        _declare_actions(log, discrete="discrete" in str(log.facts["action_type"]))


def _choose_d3rlpy(log: Log) -> str:
    """Version 1 began to save its number. Before it, an episode's first reward is a stand-in."""
    _mend_d3rlpy(log, ReadOptions())
    rewards = log.fields.get("rewards", np.zeros(len(log)))
    if "version" not in log.facts and rewards.any() and not rewards[log.first()].any():
        return "d3rlpy-0"
    if "version" not in log.facts and rewards.any():
        log.notes.append(
            "It has no version, but its episodes' first rows hold rewards, as d3rlpy 1.x's do. If "
            "each is the reward of the row above, give --layout d3rlpy-0."
        )
    return "d3rlpy-1"


def _mend_d3rlpy(log: Log, options: ReadOptions) -> None:
    """`episode_terminals` alone is the boundary: `terminals` may be set on two rows in a row."""
    log.terminals_end_episodes = "ends" not in log.fields
    if "discrete_action" in log.facts:
        _declare_actions(log, discrete=bool(log.facts["discrete_action"]))


def _mend_old_d3rlpy(log: Log, options: ReadOptions) -> None:
    _mend_d3rlpy(log, options)
    alignment.move_up_rewards(log, options)


def _declare_actions(log: Log, discrete: bool) -> None:
    if log.blame is None:
        shape = log.fields["actions"].shape[1:] or (1,)
        log.action_space = ActionSpace(values=()) if discrete else ActionSpace.box(shape)


def _mend_ogbench(log: Log, options: ReadOptions) -> None:
    """Without next observations, each trajectory's last row is a state whose action is unused."""
    log.terminals_end_episodes = False
    if log.next_seen:
        return
    final = ~log.fields.pop("steps") if "steps" in log.fields else log.last()
    if "not_done" in log.fields:
        log.fields["not_done"] = log.fields["not_done"] | final
    log.notes.append(
        "Each trajectory's last row holds only its final observation (OGBench's layout). "
        "--layout flat reads every row as it is."
    )
    log.drop_finals(final)


def _mend_robomimic(log: Log, options: ReadOptions) -> None:
    if log.keys["observations"] == ["states"] and not options.observations:
        raise OffbenchError(
            f"{log.name} is a raw robomimic file, with simulator states and no observations. "
            "Convert it with robomimic's dataset_states_to_obs.py, use the low_dim download, or "
            "give --observations states."
        )
    log.terminals_end_episodes = False  # `dones` stays set from success to the demo's end
    actions = log.fields["actions"]
    # Actions that were converted to absolute poses have other bounds.
    if actions.dtype.kind == "f" and not abs(actions).max() > 1:
        log.action_space = ActionSpace.box(actions.shape[1:] or (1,), -1, 1)


_POSITION = f"=({'|'.join(buffers.POSITIONS)})"
_ALL = [
    Layout("flat", choose=alignment.among_plain),
    Layout("episodes"),
    Layout("files"),
    *(Layout(name, arrange=partial(unstack, time_axis=at)) for name, at in TIME_AXES.items()),
    Layout("tianshou", ("obs.* act rew =size",), arrange=buffers.unwind_tianshou),
    Layout(
        "sb3",
        ("observations.* actions rewards dones|episode_starts =pos =full",),
        arrange=buffers.unwind_stable_baselines,
        mend=_mend_stable_baselines,
    ),
    Layout(
        "scope-rl",
        ("state.* action.* done terminal pscore|n_trajectories",),
        {"truncated": ("terminal",), "terminals": ()},
        _arrange_scope,
        mend=_mend_scope,
    ),
    Layout("ring-buffer", (f"{_POSITION} =(size|full)",), arrange=buffers.unwind),
    Layout("d3rlpy-2", ("=num_episodes observations.* actions rewards =terminated",)),
    Layout("d3rlpy-1", ("=discrete_action terminals",), choose=_choose_d3rlpy, mend=_mend_d3rlpy),
    Layout("d3rlpy-0", mend=_mend_old_d3rlpy),
    Layout(
        "robomimic",
        (r"data_\D+_\d+ actions obs(_.*)?|states",),
        {"terminated": ("dones", "terminated", "terminations"), "done": ("done",)},
        mend=_mend_robomimic,
    ),
    Layout("lerobot", ("episode_index frame_index action",)),
    Layout(
        "torchrl",
        ("action next_done|next_terminated next_reward|next_observation",),
        {
            # The flags outside `next` are those of the state before the step.
            **{name: (f"next_{name}",) for name in ("terminated", "truncated", "done")},
            "rewards": ("next_reward", "reward"),
            "episode": ("collector_traj_ids", "traj_ids", "episode"),
            "valid": ("collector_mask",),
        },
        _arrange_torchrl,
    ),
    Layout("rllib", ("obs.* actions eps_id",), {"env": ("agent_index",)}),
    Layout(
        "rlds", ("is_first is_last",), choose=alignment.among_flagged, mend=alignment.drop_last_rows
    ),
    Layout("dreamer", mend=alignment.move_up_actions),
    Layout("dreamer-v3", mend=alignment.move_up_rewards),
    Layout("imitation", ("obs.* acts indices terminal", "obs.* acts =terminal")),
    Layout("diffusion-policy", ("data action episode_ends",)),
    Layout(
        "ogbench",
        tuple(
            f"observations actions terminals {others} !dones.*|timeouts|truncat.*"
            for others in ("valids", "masks next_observations", "qpos !rewards|next_observations")
        ),
        {
            "ends": ("terminals",),
            "terminals": (),
            "not_done": ("masks",),
            "valid": (),
            "steps": ("valids",),
        },
        mend=_mend_ogbench,
    ),
]
LAYOUTS = {layout.name: layout for layout in _ALL}
