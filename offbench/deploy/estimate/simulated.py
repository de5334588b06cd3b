"""A policy's return in a model of the task that is fitted to the log.

It errs in other ways than fitted Q evaluation does, and it can play a policy that has a memory.
Each member of an ensemble sees its own reweighting of the episodes.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from offbench.deploy.estimate.choices import as_logged, go_on, logged_choices
from offbench.deploy.estimate.sample import Sample
from offbench.evaluation.policy import Policy
from offbench.nn import Adam, Ensemble, cosine_decay
from offbench.nn.networks import one_hot

MEMBERS, WIDTH, BATCH, UPDATES = 4, 64, 256, 2500
LEARNING_RATE = 5e-3
STARTS = 150  # for each member
BEYOND = 0.5  # of a column's logged range: how far outside it a simulated value may lie


class Simulator:
    def __init__(self, sample: Sample) -> None:
        self.sample, dataset, rows = sample, sample.dataset, sample.rows
        after, ended = sample.after(rows), torch.from_numpy(dataset.terminals[rows])
        known = (after < dataset.steps) | dataset.has_final[sample.episode_of(rows)]
        states, rewards = sample.states(rows), torch.from_numpy(dataset.rewards[rows]).float()
        inputs = self._inputs(states, logged_choices(sample)(rows)[0], sample.times_at(rows))
        outcomes = torch.cat([sample.states(after) - states, rewards[:, None]], 1)
        # A last step's reward counts even where the log lacks what followed it.
        counted = F.pad(torch.from_numpy(known)[:, None].expand_as(states), (0, 1), value=True)
        seen = torch.where(counted, outcomes, torch.nan)
        self.mean = seen.nanmean(0).nan_to_num()
        self.spread = (seen - self.mean).square().nanmean(0).sqrt().nan_to_num()
        self.terminates = bool(ended.any())
        self.whole = torch.from_numpy(~(sample.observations(rows) % 1).any(0))
        least, most = torch.cat([states, rewards[:, None]], 1).aminmax(dim=0)
        self.low, self.high = least - BEYOND * (most - least), most + BEYOND * (most - least)
        targets = (outcomes - self.mean) / self.spread.clamp(min=1e-12) * counted
        self._fit(inputs, targets, counted, ended.float())

    def returns(self, policy: Policy, name: str) -> np.ndarray:
        """Of shape (members, starts). Every member plays the same starts."""
        sample, dataset = self.sample, self.sample.dataset
        starts = np.resize(sample.first[torch.randperm(len(sample.first)).numpy()], STARTS)
        raw = np.tile(sample.observations(starts), (MEMBERS, 1))
        rewards, total = np.zeros((2, len(raw)))
        going = np.ones(len(raw), bool)
        policy.reset()
        for time in range(sample.reach):
            actions = sample.scaled(as_logged(go_on(policy, raw, rewards), name, dataset))
            raw, rewards, ended = self._step(raw, actions, time)
            total += going * sample.discount**time * rewards
            if not (going := going & ~ended).any():
                break
        return total.reshape(MEMBERS, STARTS)

    def _inputs(self, states: Tensor, actions: Tensor, times: np.ndarray) -> Tensor:
        if not actions.is_floating_point():
            actions = one_hot(actions, self.sample.dataset.action_space.size)
        return torch.cat([self.sample.with_clock(states, times), actions], 1)

    def _fit(self, inputs: Tensor, targets: Tensor, counted: Tensor, ended: Tensor) -> None:
        """By Gaussian likelihood, each term weighted by its σ so that none is given up on."""
        size = targets.shape[1]
        self.networks = Ensemble(MEMBERS, inputs.shape[1], 2 * size + 1, WIDTH, 3, nn.SiLU)
        optimizer = Adam(self.networks.parameters(), LEARNING_RATE, schedule=cosine_decay(UPDATES))
        weights = self.sample.bootstrap_weights(MEMBERS)
        for _ in range(UPDATES):
            drawn = torch.randint(len(inputs), (BATCH,))
            mean, log_std, logit = self._parts(self.networks(inputs[drawn]))
            surprise = ((mean - targets[drawn]) * torch.exp(-log_std)).square() / 2 + log_std
            losses = (surprise * log_std.detach().exp() * counted[drawn]).mean(-1)
            losses = losses + (F.softplus(logit) - ended[drawn] * logit) * self.terminates
            optimizer.minimize((weights[:, drawn] * losses).mean())

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, raw = outputs[..., :-1].chunk(2, -1)
        return mean, 8 * torch.sigmoid(raw + 1.5) - 7, outputs[..., -1]

    @torch.no_grad()
    def _step(self, raw: np.ndarray, actions: Tensor, time: int) -> tuple[np.ndarray, ...]:
        states = self.sample.standardised(raw)
        inputs = self._inputs(states, actions, np.full(len(raw), time)).unflatten(0, (MEMBERS, -1))
        mean, log_std, logit = self._parts(self.networks.layers(inputs).flatten(0, 1))
        drawn = self.mean + self.spread * (mean + log_std.exp() * torch.randn_like(mean))
        outcome = (drawn + F.pad(states, (0, 1))).clamp(self.low, self.high)
        following = self.sample.raw(outcome[:, :-1])
        following = np.where(self.whole, following.round(), following)
        ended = (torch.rand_like(logit) < logit.sigmoid()) & self.terminates
        return following, outcome[:, -1].double().numpy(), ended.numpy()
