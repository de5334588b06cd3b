"""offbench's side of a comparison, and what the peer needs in order to match it."""

from __future__ import annotations

import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pipe import serve

from offbench.contract import settings
from offbench.data.sampler import Sampler
from offbench.evaluation.rollout import evaluate
from offbench.run.graph.eager import draw_batch
from offbench.run.graph.modes import make_updater
from offbench.run.graph.onednn import fastest_products
from offbench.run.resolving import make_spec
from offbench.run.spec import Spec


def peer_arguments(spec: Spec, folder: str) -> list[Any]:
    """Those of `Peer.build`: the same data, settings, normalisers, length and seed."""
    dataset, path = spec.task.dataset, Path(folder, "arrays.npz")
    timeouts = np.zeros(dataset.steps, bool)
    timeouts[dataset.ends - 1] = ~dataset.terminated
    np.savez(
        path,
        observations=dataset.observations,
        actions=dataset.actions,
        rewards=dataset.rewards,
        terminals=dataset.terminals,
        timeouts=timeouts,
    )
    units = {name: value.tolist() for name, value in spec.build(1).units.named_buffers()}
    config = settings.as_dict(spec.config)
    return [spec.entry, config, str(path), units, spec.steps, spec.options.seed]


class Own:
    def build(self, name: str, dataset: str, keywords: dict[str, Any]) -> str:
        """Gives the mode that it will really train in."""
        self.spec = make_spec(name, dataset, keywords)
        self.policy = self.spec.build().to(self.spec.device)
        self.data = Sampler(self.spec.task.dataset, self.policy.units)
        self.updater, mode = make_updater(self.spec, self.policy)
        self.step = 0
        return mode

    def update(self, count: int) -> None:
        for step in range(self.step, self.step + count):
            self.updater(self.policy.agent.phase(step))
        self.step += count

    def sample(self, count: int) -> None:
        for _ in range(count):
            draw_batch(self.policy.agent, self.data, self.policy.agent.phase(0))

    def flops(self) -> float:
        """Of a mean update."""
        by_phase = self.spec.cost.update_flops
        return float(np.mean([by_phase[self.policy.agent.phase(step)] for step in range(100)]))

    def matrix_rate(self) -> float:
        """FLOP/s of the best of many products that fit the cache, in the run's precision."""
        dtype = torch.bfloat16 if self.spec.precision == "bf16" else torch.float32
        left, right, out = (torch.randn(512, 512, dtype=dtype) for _ in range(3))
        times = []
        for library in (nullcontext, fastest_products) * 50:
            with library():
                start = time.perf_counter()
                torch.mm(left, right, out=out)
                times.append(time.perf_counter() - start)
        return 2 * 512**3 / min(times)

    def evaluate(self, _environment: str, episodes: int) -> None:
        assert self.spec.task.environment
        evaluate(self.policy, self.spec.task.environment, range(episodes))


if __name__ == "__main__":
    torch.set_num_threads(1)
    serve(Own())
