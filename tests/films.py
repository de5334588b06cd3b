"""Logs of images."""

import numpy as np

from offbench.code.algorithm_files import find_algorithm
from offbench.support import resources

SEEING = [n for n in resources.algorithm_names() if find_algorithm(n).agent_class.takes_images]


def film(shape=(16, 16, 3), episodes=2, steps=4, discrete=False):
    """Random frames, beside a state that counts 0, 1, ... in one episode and 10, 11, ... next."""
    rng = np.random.default_rng(0)
    return [
        {
            "observations": {
                "camera": rng.integers(256, size=(steps + 1, *shape), dtype=np.uint8),
                "state": 10.0 * episode + np.arange(steps + 1.0)[:, None],
            },
            "actions": np.arange(steps) % 2 if discrete else rng.uniform(-1, 1, (steps, 1)),
            "rewards": rng.normal(size=steps),
        }
        for episode in range(episodes)
    ]
