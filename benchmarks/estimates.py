"""How well `offbench estimate` ranks policies whose true values are known.

The policies are short runs of several algorithms, so that their quality is mixed. The truth is the
mean return of fresh episodes. A task that is a number is a small control problem, made up from it.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr

import offbench
from offbench.cli.output import print_table
from offbench.deploy.estimate.compare import compare

EPISODES = 100
LENGTHS = (10, 150, 1000)
BUILT_IN = {
    "pendulum": ("bc", "iql", "td3_bc"),
    "cartpole": ("bc", "iql", "cql"),
    "hopper": ("bc", "iql", "td3_bc"),
}


class Plant(gym.Env):
    """A noisy, saturating system that should be held at zero. Its `number` decides the rest."""

    def __init__(self, number: int) -> None:
        rng = np.random.default_rng(number)
        size, inputs, self.length = rng.integers((2, 1, 20), (6, 3, 80)).tolist()
        self.drift = 0.95 * np.eye(size) + 0.1 * rng.normal(size=(size, size))
        self.gain, self.noise = 0.3 * rng.normal(size=(size, inputs)), rng.uniform(0.01, 0.1)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = gym.spaces.Box(-1, 1, (inputs,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.time = self.np_random.uniform(-1, 1, len(self.drift)), 0
        return self.state, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        moved = 3 * np.tanh((self.drift @ self.state + self.gain @ action) / 3)
        self.state, self.time = self.np_random.normal(moved, self.noise), self.time + 1
        cost = np.abs(self.state).sum() + 0.1 * np.square(action).sum()
        return self.state, -float(cost), False, self.time == self.length, {}

    def log(self, episodes: int = 100) -> list[dict[str, np.ndarray]]:
        logged = []
        for seed in range(episodes):
            state, steps = self.reset(seed=seed)[0], []
            for _ in range(self.length):
                action = self.np_random.normal(-0.5 * self.gain.T @ state, 0.5).clip(-1, 1)
                following, reward, *_ = self.step(action)
                steps.append((state, action, reward))
                state = following
            columns = map(np.array, zip(*steps, strict=True))
            logged.append(dict(zip(["observations", "actions", "rewards"], columns, strict=True)))
        return logged


def measure(name: str, out: Path, seed: int) -> list[str]:
    source: Any = f"offbench/{name}/mixed-v0"
    keywords: dict[str, Any] = {"seed": seed, "progress_checks": 0, "episodes": EPISODES}
    if name not in BUILT_IN:
        source = Plant(int(name)).log()
        keywords |= {"env": Plant, "env_kwargs": {"number": int(name)}}
    plans = [(each, steps) for each in BUILT_IN.get(name, ("iql", "td3_bc")) for steps in LENGTHS]
    runs = {
        f"{each}-{steps}": offbench.train(
            each, source, steps=steps, out=out / name / f"{each}-{steps}-{seed}", **keywords
        )
        for each, steps in [*plans, ("dt", 150)]
    }
    truths = {
        k: run.record.evaluation.mean_return for k, run in runs.items() if run.record.evaluation
    }
    policies = {label: offbench.load_policy(run) for label, run in runs.items()}
    found = compare(policies, offbench.load_dataset(source))
    details = [
        [
            p.run,
            *(f"{v:.1f}" for v in (truths[p.run], *vars(p.value).values(), p.simulated.value)),
            f"{p.unsupported:.0%}",
            p.verdict,
        ]
        for p in found.policies
    ]
    print(f"\n{name}: the logged policy is worth {found.logged.value:.1f}\n")
    header = ["policy", "truth", "value", "low", "high", "simulated", "unsupported", "verdict"]
    print_table(header, details)

    truth = [truths[p.run] for p in found.policies]
    signs = [{"better": 1, "worse": -1}.get(p.verdict, 0) for p in found.policies]
    wrong = [s for s, t in zip(signs, truth, strict=True) if s * (t - found.logged.value) < 0]
    covered = sum(p.value.low <= truths[p.run] <= p.value.high for p in found.policies)
    return [
        name,
        f"{spearmanr([p.value.value for p in found.policies], truth).statistic:.2f}",
        f"{(max(truth) - truth[0]) / np.ptp(truth):.0%}",
        f"{covered} of {len(truth)}",
        f"{len(wrong)} of {np.count_nonzero(signs)}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = [*BUILT_IN, *map(str, range(10, 16))]
    parser.add_argument("--tasks", nargs="+", default=tasks, help="built-in names, or numbers")
    parser.add_argument("--seed", type=int, default=100, help="of the policies")
    parser.add_argument("--out", type=Path, default=Path("runs/estimates"))
    arguments = parser.parse_args()
    rows = [measure(name, arguments.out, arguments.seed) for name in arguments.tasks]
    print()
    print_table(["task", "Spearman", "regret", "in the interval", "wrong verdicts"], rows)
