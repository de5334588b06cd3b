"""Every `paper` preset fits a card of 16 GiB, by a count of its tensors that needs no card."""

import weakref
from dataclasses import is_dataclass

import pytest
import torch
from support import build, log_for
from torch.utils._pytree import tree_leaves, tree_map

from offbench.agent import Step
from offbench.evaluation.rollout import LARGEST_BATCH
from offbench.run.graph.eager import draw_batch
from offbench.support import resources
from offbench.support.flops import DispatchMode

# Half of the card, as libraries' workspaces and the allocator's slack are not counted.
MOST_BYTES = 8 * 2**30
# More steps of denoising or planning, or more of tt's groups of episodes, only repeat the work.
SHORTER = {
    "decision_diffuser": {"diffusion_steps": 3},
    "diffusion_policy": {"diffusion_steps": 3},
    "ldcq": {"diffusion_steps": 3, "horizon": 10},
    "mbrcsl": {"rollout_length": 3},
    "pldm": {"horizon": 10},
    "tt": {"horizon": 10},
}
EPISODES = {"tt": 7}


class PeakBytes(DispatchMode):
    """The most that the tensors made inside it hold at once."""

    def __init__(self):
        super().__init__()
        self.sizes, self.live, self.peak = {}, 0, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if (
                torch.is_tensor(tensor)
                and id(storage := tensor.untyped_storage()) not in self.sizes
            ):
                self.sizes[id(storage)] = storage.nbytes()
                self.live += storage.nbytes()
                weakref.finalize(storage, self.forget, id(storage))
        self.peak = max(self.peak, self.live)
        return result

    def forget(self, key):
        self.live -= self.sizes.pop(key)


def on_meta(batch):
    """Shapes without contents, so that nothing is computed."""
    if is_dataclass(batch):
        return type(batch)(**on_meta(vars(batch)))
    return tree_map(lambda leaf: leaf.to("meta") if torch.is_tensor(leaf) else on_meta(leaf), batch)


def test_the_count_takes_a_view_once_and_forgets_what_is_freed():
    with PeakBytes() as count:
        first = torch.ones(1000, device="meta")
        second = first[:500] + 1
        del first
        second.repeat(2)
    assert (count.peak, count.live) == (6000, 2000)


@pytest.mark.slow
@pytest.mark.parametrize("name", resources.algorithm_names())
def test_an_update_and_an_evaluation_fit(name, monkeypatch):
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *_, **__: None)  # works in place
    log = log_for(name, 600, 17, 6)
    policy, data = build(name, log, 100, preset="paper", **SHORTER.get(name, {}))
    agent, episodes = policy.agent, EPISODES.get(name, LARGEST_BATCH)
    batches = {phase: draw_batch(agent, data, phase) for phase in set(map(agent.phase, range(100)))}
    with PeakBytes() as count, torch.device("meta"):
        agent = type(agent)(agent.config, agent.info)
        for phase, batch in batches.items():
            agent.update(on_meta(batch), phase)
        seen, zeros = torch.zeros(episodes, 17), torch.zeros(episodes)
        step = Step(
            observations=seen, rewards=zeros, timesteps=zeros.long(), goals=seen, exporting=True
        )
        with torch.no_grad():
            agent.eval().act(step, {})
    assert 0 < count.peak < MOST_BYTES
