"""How well `offbench estimate` ranks policies whose true values are known.

The policies are short runs of several algorithms, so that their quality is mixed. The truth is the
mean discounted return of fresh episodes, played past the time limit until the rest is negligible.
"""

from __future__ import annotations

import argparse
import copy
import json
from pathlib import Path

import numpy as np

import offbench
from offbench.cli.output import print_table
from offbench.deploy.estimate.compare import DISCOUNT, compare
from offbench.envs.build import make_env
from offbench.envs.description import Environment
from offbench.evaluation.policy import Policy
from offbench.support import devices, randomness
from offbench.support.files import write_text

EPISODES, HORIZON = 50, 600
LENGTHS = (10, 100, 500, 2000)
ALGORITHMS = {
    "offbench/pendulum/mixed-v0": ("bc", "iql", "td3_bc"),
    "offbench/cartpole/mixed-v0": ("bc", "iql", "cql"),
    "offbench/hopper/mixed-v0": ("bc", "iql", "td3_bc"),
}


def true_value(policy: Policy, environment: Environment) -> float:
    with make_env(environment.replace(max_episode_steps=HORIZON)) as first:
        envs = [copy.deepcopy(first) for _ in range(EPISODES)]
    observations = np.concatenate([policy.flatten(e.reset(seed=s)[0]) for s, e in enumerate(envs)])
    total, running = 0.0, set(range(EPISODES))
    for time in range(HORIZON):
        actions = policy.act_flat(observations, [0.0] * EPISODES)
        for index in sorted(running):
            observation, reward, terminated, _, _ = envs[index].step(actions[index])
            observations[index] = policy.flatten(observation)
            total += DISCOUNT**time * float(reward)
            running -= {index} if terminated else set()
    return total / EPISODES


def spearman(first: list[float], second: list[float]) -> float:
    """Ties share their mean rank."""
    ranks = [np.sign(np.subtract.outer(values, values)).sum(1) for values in (first, second)]
    return float(np.corrcoef(*ranks)[0, 1])


def measure(name: str, out: Path, seed: int) -> list[str]:
    policies, truths, returns = {}, {}, {}
    for algorithm in ALGORITHMS[name]:
        for steps in LENGTHS:
            label = f"{algorithm}-{steps}"
            folder = out / name.split("/")[1] / f"{label}-seed-{seed}"
            run = offbench.train(
                algorithm, name, steps=steps, seed=seed, progress_checks=0, out=folder
            )
            assert run.record.environment and run.record.evaluation
            policies[label], returns[label] = (
                offbench.load_policy(run),
                run.record.evaluation.mean_return,
            )
            if not (kept := folder / "true-value.json").exists():
                with devices.threads(1), randomness.seeded(0, devices.CPU):
                    write_text(
                        kept, json.dumps(true_value(policies[label], run.record.environment))
                    )
            truths[label] = json.loads(kept.read_text())

    found = compare(policies, offbench.load_dataset(name))
    details = [
        [
            p.run,
            *(f"{v:.1f}" for v in (truths[p.run], *vars(p.fitted_q).values())),
            f"{p.unsupported:.0%}",
            p.verdict,
        ]
        for p in found.policies
    ]
    print(f"\n{name}: the logged policy is worth {found.logged.value:.1f}\n")
    print_table(["policy", "truth", "estimate", "low", "high", "unsupported", "verdict"], details)

    estimates, truth = (
        [p.fitted_q.value for p in found.policies],
        [truths[p.run] for p in found.policies],
    )
    signs = [{"better": 1, "worse": -1}.get(p.verdict, 0) for p in found.policies]
    wrong = [s for s, t in zip(signs, truth, strict=True) if s * (t - found.logged.value) < 0]
    covered = sum(p.fitted_q.low <= truths[p.run] <= p.fitted_q.high for p in found.policies)
    return [
        name,
        f"{spearman(estimates, truth):.2f}",
        f"{spearman(estimates, [returns[p.run] for p in found.policies]):.2f}",
        f"{(max(truth) - truth[0]) / np.ptp(truth):.2f}",
        f"{covered} of {len(truth)}",
        f"{wrong.count(1)} of {signs.count(1)}",
        f"{wrong.count(-1)} of {signs.count(-1)}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--seed", type=int, default=100, help="of the policies")
    parser.add_argument("--out", type=Path, default=Path("runs/estimates"))
    arguments = parser.parse_args()
    rows = [measure(name, arguments.out, arguments.seed) for name in arguments.datasets]
    print()
    header = [
        "Spearman",
        "with the return",
        "regret",
        "in the interval",
        "wrongly better",
        "wrongly worse",
    ]
    print_table(["dataset", *header], rows)
