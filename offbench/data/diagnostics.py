"""What is likely wrong with a dataset, and how good and how varied it is.

TQ and SACo are from Schweighofer et al. 2021, arXiv 2111.04714.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from offbench.data import faults, statistics
from offbench.data.dataset import Dataset, chunks
from offbench.support.errors import OffbenchError
from offbench.support.words import count_of

SAMPLED_ROWS, SAMPLED_VALUES = 200_000, 250_000
# A column jumps when it surprises this many times more than usual, and by half its spread.
JUMP_SIZE = 10


@dataclass(frozen=True)
class Measure:
    value: float | None
    basis: str


def warnings(dataset: Dataset) -> list[str]:
    found = statistics.notes(dataset)
    tables = [(dataset.observations, dataset.observation_space.names)]
    tables += [(dataset.actions, dataset.action_space.names)]
    constant = [
        name
        for table, names in tables
        for name, spread in zip(names, np.atleast_1d(np.ptp(table, axis=0)), strict=True)
        if spread == 0
    ]
    if constant:
        found.append(f"Constant columns, which tell an agent nothing: {', '.join(constant)}.")
    if dataset.has_rewards and np.ptp(dataset.rewards) == 0:
        # Where episodes terminate, a constant reward is one for lasting, or for being quick.
        reward = float(dataset.rewards[0])
        if reward == 0 or not dataset.terminals.any():
            reason = "" if reward == 0 else " and no episode terminates"
            found.append(
                f"Every step pays {reward:g}{reason}, so no action is better than another."
            )
    space = dataset.action_space
    if space.values is not None:
        counts = np.bincount(dataset.actions, minlength=space.size)
        if unused := [str(value) for value, n in zip(space.values, counts, strict=True) if n == 0]:
            found.append(f"Actions that were never logged: {', '.join(unused)}.")
    elif outside := statistics.actions_outside(dataset, *space.bounds()):
        found.append(
            f"It has {count_of(outside, 'action')} out of bounds ({space}); its actions run from "
            f"{dataset.actions.min():g} to {dataset.actions.max():g}. Training clips them."
        )
    found += filter(None, [*faults.in_columns(dataset), faults.duplicates(dataset)])
    # A file was looked at for them when it was read.
    if dataset.origin.layout is None and len(jumps := suspected_resets(dataset)):
        found.append(describe_resets(dataset, jumps))
    return [new for at, new in enumerate(found) if not any(new in old for old in found[:at])]


def unchecked(dataset: Dataset) -> list[str]:
    """What `warnings` had no means to look for."""
    found, space = [], dataset.action_space
    takes_flags = dataset.origin.layout is not None
    if space.discrete and not space.declared:
        remedy = "--env or --categories" if takes_flags else "--env"
        found.append(f"Whether some actions were never logged. Give {remedy}.")
    if not space.discrete and not np.isfinite(space.bounds()).any():
        remedy = "--env, or --action-low and --action-high" if takes_flags else "--env"
        found.append(
            f"Whether the actions are within their bounds, which are not known. Give {remedy}."
        )
    if _jump_limits(dataset) is None:
        found.append("Whether resets went unmarked: no observation moves smoothly enough to tell.")
    if still := faults.too_still_to_judge(dataset):
        found.append(f"Whether these stick, since they often hold still: {', '.join(still)}.")
    if dataset.steps < faults.SHORTEST_FREEZE:
        found.append("Whether a sensor sticks or a value is far out: there are too few steps.")
    if not statistics.has_fractions(dataset.observations):
        found.append("Whether episodes were logged twice: whole numbers may repeat by chance.")
    if dataset.images:
        found.append("The images. Every check is of the other parts of the observation.")
    return found


def describe_resets(dataset: Dataset, jumps: np.ndarray) -> str:
    return (
        f"Jumps in the observations suggest {count_of(len(jumps), 'unmarked reset')}, starting "
        f"after {dataset.place_of(jumps[0])}."
    )


def suspected_resets(dataset: Dataset) -> np.ndarray:
    """Rows after which several smooth columns jump at once, inside an episode.

    One column jumping alone is more often an angle that wraps. An impact jolts speeds, and leaves
    the calmer half of the columns alone.
    """
    if (limits := _jump_limits(dataset)) is None:
        return np.zeros(0, np.int64)
    observations, inner, (limit, calm) = dataset.observations, _inner(dataset), limits

    def among(part: slice) -> np.ndarray:
        rows = part.start + np.flatnonzero(inner[part])
        jumping = _surprise(observations, rows) > limit
        several = jumping.sum(axis=1) >= (2 if np.isfinite(limit).sum() > 4 else 1)
        return rows[several & jumping[:, calm].any(axis=1)]

    found = np.concatenate(
        [among(part) for part in chunks(dataset.steps, 8 * observations.shape[1])]
    )
    # In a violent stretch every move surprises. A reset is far larger than its neighbours.
    before, move, after = (
        np.linalg.norm((observations[found + k + 1] - observations[found + k]) / limit, axis=1)
        for k in (-1, 0, 1)
    )
    return found[move > 3 * np.maximum(before, after)]


def _inner(dataset: Dataset) -> np.ndarray:
    """The rows whose move stays inside an episode, and has a move on either side."""
    inner = np.ones(dataset.steps, bool)
    inner[dataset.ends - 1] = inner[0] = inner[-2:] = False
    return inner


def _surprise(observations: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How far a move is from both the one before and the one after."""
    before, move, after = (observations[rows + k + 1] - observations[rows + k] for k in (-1, 0, 1))
    return np.minimum(np.abs(move - before), np.abs(move - after))


def _jump_limits(dataset: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
    """The surprise that is a jump in each column, and the calm columns. None if none is smooth."""
    observations = dataset.observations
    count = min(dataset.steps, max(2000, SAMPLED_VALUES // (observations.shape[1] + 1)))
    sample = np.random.default_rng(0).choice(dataset.steps, count, replace=False)
    sample = sample[_inner(dataset)[sample]]
    if len(sample) < 10:
        return None
    moving = (observations[sample + 1] != observations[sample]).mean(axis=0) > 0.5
    usual = np.quantile(_surprise(observations, sample), 0.9, axis=0)
    spread = observations[sample].std(axis=0, dtype=np.float64)
    smooth = moving & (usual < 0.5 * spread)
    if not smooth.any():
        return None
    roughness = usual / np.maximum(spread, 1e-30)
    calm = roughness <= np.median(roughness[smooth]) if smooth.sum() > 3 else smooth
    return np.where(smooth, np.maximum(JUMP_SIZE * usual, 0.5 * spread), np.inf), calm


def trajectory_quality(dataset: Dataset, reference: Dataset | None) -> Measure:
    """TQ = (mean return − random) / (best − random)"""
    if not dataset.has_rewards:
        return Measure(None, "The data has no rewards.")
    environment = dataset.origin.environment
    if environment and environment.references:
        low, high = environment.references.random, environment.references.expert
        basis = "0 is a random policy's return and 1 is the expert's."
    else:
        returns = (reference or dataset).returns
        low, high = float(returns.min()), float(returns.max())
        whose = reference.origin.id if reference else "this dataset"
        basis = f"With no reference returns, 0 is the worst episode of {whose} and 1 is its best."
    mean = float(dataset.returns.mean())
    return Measure((mean - low) / (high - low) if high > low else None, basis)


def coverage(dataset: Dataset, reference: Dataset | None, bins: int) -> Measure:
    """SACo: distinct state-action cells, against a reference's, on one grid and equal samples."""
    if reference is None:
        pairs = _pairs(dataset, SAMPLED_ROWS)
        cells = _distinct_cells(pairs, pairs.min(0), pairs.max(0), bins)
        return Measure(cells / len(pairs), f"{cells:,} distinct cells in {len(pairs):,} steps.")
    count = min(dataset.steps, reference.steps, SAMPLED_ROWS)
    ours, theirs = _pairs(dataset, count), _pairs(reference, count)
    if ours.shape != theirs.shape:
        raise OffbenchError(
            f"{reference.origin.id} cannot be the reference: it has {reference.observation_space} "
            f"and {reference.action_space} actions, unlike {dataset.origin.id}."
        )
    both = np.concatenate([ours, theirs])
    own, other = (_distinct_cells(p, both.min(0), both.max(0), bins) for p in (ours, theirs))
    basis = (
        f"{own:,} distinct cells against {other:,} in {reference.origin.id}, in {count:,} steps."
    )
    return Measure(own / other, basis)


def _pairs(dataset: Dataset, count: int) -> np.ndarray:
    rows = _spread_over(np.arange(dataset.steps), count)
    return np.column_stack([dataset.observations[rows], dataset.actions[rows]])


def _spread_over(rows: np.ndarray, count: int) -> np.ndarray:
    """At random, because a stride could fall in step with the episodes."""
    return rows if len(rows) <= count else np.random.default_rng(0).choice(rows, count, False)


def _distinct_cells(pairs: np.ndarray, low: np.ndarray, high: np.ndarray, bins: int) -> int:
    width = np.where(high > low, high - low, 1) / bins
    cells = np.minimum((pairs - low) // width, bins - 1).astype(np.uint8)
    return len(set(map(bytes, cells)))
