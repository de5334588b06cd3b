"""What an algorithm can learn. Each check trains it on one task and compares with the answer."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from offbench.agent import Agent
from offbench.verify import tasks
from offbench.verify.backups import backup_length
from offbench.verify.subject import Finding, Subject

TRIALS = 500
VALUE_TOLERANCE, STRETCH_DISCOUNT = 0.15, 0.5
ASKED_RETURNS = (-4.0, 4.0)
# A perfect denoiser with five steps puts 21% in the middle; uniform noise puts 40% there.
LEAST_SIDE, MOST_MIDDLE = 0.15, 0.3


def values(subject: Subject) -> Finding:
    if subject.algorithm.agent_class.q_value is Agent.q_value or not subject.has_setting(
        "discount"
    ):
        return Finding(None, "it has no q_value(), or no `discount` setting")
    length = backup_length(subject)
    # At the usual discount, raising it to the wrong power would not show.
    steep = {"discount": STRETCH_DISCOUNT ** (1 / length)} if length > 1 else {}
    policy = subject.train(tasks.chain(length), **steep)
    truth = tasks.true_values(vars(policy.agent.config)["discount"], length)
    levels = torch.tensor(tasks.LEVELS, dtype=torch.float32).unsqueeze(-1)
    actions = torch.arange(len(levels)) if subject.discrete else levels
    found = []
    for place in range(len(truth)):
        observations = policy.units.observations(torch.tensor(tasks.at([place] * len(actions))))
        observations = observations.repeat(1, policy.units.frames)
        with torch.no_grad():
            found.append(policy.agent.q_value(observations, actions).mean().item())
    passed = bool(np.all(abs(np.array(found) / truth - 1) <= VALUE_TOLERANCE))
    learned, true = (", ".join(f"{value:.1f}" for value in row) for row in (found, truth))
    backups = (
        f", for backups of {length} steps at a discount of {steep['discount']:.2f}" if steep else ""
    )
    return Finding(passed, f"learned {learned}; the truth is {true}{backups}")


def stitching(subject: Subject) -> Finding:
    player = subject.player(subject.train(tasks.STITCHING))
    returns = tasks.STITCHING.play(tasks.at([tasks.HOME] * TRIALS), player)["rewards"].sum(1)
    share = float(np.mean(returns == tasks.BEST_ROUTE_RETURN))
    return Finding(share >= 0.8, f"took the best route, which no episode shows, in {share:.0%}")


def conditioning(subject: Subject) -> Finding:
    if not subject.has_setting("target_return"):
        return Finding(None, "it has no `target_return` setting")
    task, got = tasks.CONDITIONING, []
    trained = subject.train(task)
    for asked in ASKED_RETURNS:
        policy = subject.spec(task, target_return=asked).build(subject.steps).eval()
        policy.load_state_dict(trained.state_dict())
        played = task.play(tasks.timeline_starts(TRIALS), subject.player(policy))
        got.append(float(played["rewards"].sum(1).mean()))
    low, high = ASKED_RETURNS
    evidence = f"asked for {low:g} and {high:g}; got {got[0]:.1f} and {got[1]:.1f}"
    return Finding(got[0] <= low / 2 and got[1] >= high / 2, evidence)


def two_modes(subject: Subject) -> Finding:
    """Of the first action, where every trial sees the same observation."""
    player = subject.player(subject.train(tasks.TWO_MODES))
    first = player(tasks.timeline_starts(TRIALS), np.zeros(TRIALS))
    left, right = float(np.mean(first < -tasks.MIDDLE)), float(np.mean(first > tasks.MIDDLE))
    middle = float(np.mean(abs(first) <= tasks.MIDDLE))
    evidence = f"went left in {left:.0%}, right in {right:.0%}, and between them in {middle:.0%}"
    return Finding(min(left, right) >= LEAST_SIDE and middle <= MOST_MIDDLE, evidence)


def goals(subject: Subject) -> Finding:
    # Over so few steps, the usual discount hardly tells the long way from the short.
    steep = {"discount": STRETCH_DISCOUNT} if subject.has_setting("discount") else {}
    starts = tasks.at([tasks.START] * TRIALS)
    wanted = tasks.at([tasks.LEFT, tasks.RIGHT] * (TRIALS // 2))
    player = subject.player(subject.train(tasks.GOALS, **steep), wanted)
    reached, *_ = tasks.GOALS.rules(starts, player(starts, np.zeros(TRIALS)))
    share = float((reached == wanted).all(1).mean())
    return Finding(share >= 0.8, f"took the short way, which most episodes miss, in {share:.0%}")


def misfit(name: str, subject: Subject) -> Finding | None:
    """Why a task cannot be put to this agent, if so."""
    sets_goals = CHECKS[name] is goals
    if sets_goals == subject.algorithm.agent_class.takes_goals:
        return None
    return Finding(None, "it takes no goal" if sets_goals else "this task sets no goal")


CHECKS: dict[str, Callable[[Subject], Finding]] = {
    check.__name__: check for check in (values, stitching, conditioning, two_modes, goals)
}
