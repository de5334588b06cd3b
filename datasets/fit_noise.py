"""Play a clone with each of several noises, and print its episodes beside those of D4RL's file.

    python datasets/fit_noise.py hopper-medium-v2 0.28 0.31 0.34 --episodes 300

A recipe's noise is chosen by these figures alone. No offline method is run.
"""

from __future__ import annotations

import argparse

import numpy as np

import offbench
from offbench.catalog import listing
from offbench.catalog.remade import policies
from offbench.catalog.remade.play import play
from offbench.catalog.remade.store import gap
from offbench.catalog.remade.weights import load_weights


def compare(name: str, noises: list[float], episodes: int) -> None:
    entry, moments = listing.remade()[listing.REMADE_PREFIX + name], listing.observations()[name]
    weights, env = load_weights(entry.recipe), offbench.make_env(name)
    print("original:", entry.original.model_dump(exclude_none=True))
    for noise in noises:
        rng = np.random.default_rng(0)
        policy = policies.clone(weights, np.array(moments.mean), np.array(moments.std), noise, rng)
        log = play(env, policy, 0, episodes=episodes)
        ends = np.flatnonzero(log["terminals"] | log["timeouts"])
        returns = np.diff(log["rewards"].cumsum(dtype=float)[ends], prepend=0)
        print(
            f"{noise}: {returns.mean():,.0f} ± {returns.std():,.0f}, "
            f"{len(log['rewards']) / episodes:.0f} steps, gap {gap(log['observations'], name):.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a D4RL id")
    parser.add_argument("noises", type=float, nargs="+")
    parser.add_argument("--episodes", type=int, default=100)
    compare(**vars(parser.parse_args()))
