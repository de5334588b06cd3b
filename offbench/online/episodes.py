"""The data of a run that goes on online: its own new episodes, perhaps mixed with the logged ones.

An episode is played whole, and then the updates for its steps are taken. So a checkpoint
never holds half an episode, and needs nothing of the simulator's state.
"""

from __future__ import annotations

import shutil
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from offbench.contract.spaces import ACTION_MASK
from offbench.data.actions import index_actions
from offbench.data.episodes import Episode, from_episodes
from offbench.data.joining import join
from offbench.data.origin import Origin
from offbench.evaluation.policy import Policy
from offbench.evaluation.recorder import Recorder
from offbench.evaluation.rollout import Stream
from offbench.evaluation.runner import LiveEpisode, PolicyPlayer, play, task_of
from offbench.nn.optim import Cosine
from offbench.online.growing import GrowingSampler
from offbench.online.guide import Curriculum, HandOver
from offbench.protocol.record import OnlineOutcome
from offbench.run.checkpoint import History
from offbench.run.spec import Spec

EPISODES_FOLDER = "episodes"


def go_online(spec: Spec, policy: Policy) -> OnlineData:
    assert spec.parent
    if spec.online and not spec.online.fresh:
        policy.load_state_dict(inherited_weights(spec.parent), strict=False)
    return OnlineData(spec, policy)


def inherited_weights(parent: Policy) -> dict[str, Tensor]:
    """All but the lengths of schedules, which begin again, as the optimisers do."""
    schedules = tuple(f"{name}." for name, m in parent.named_modules() if isinstance(m, Cosine))
    return {
        name: value for name, value in parent.weights().items() if not name.startswith(schedules)
    }


class OnlineData(GrowingSampler):
    """Implements `offbench.agent.Data`."""

    def __init__(self, spec: Spec, policy: Policy) -> None:
        assert spec.online and spec.parent and spec.task.environment
        super().__init__(spec.task.dataset, policy.units, spec.online.offline_share)
        self.spec, self.policy, self.guide = spec, policy, spec.parent
        self.online, self.environment = spec.online, spec.task.environment
        self.curriculum = Curriculum()
        self.episodes = 0

    def keep_up(self, history: History) -> None:
        """Play until the step that the next update answers to has been taken."""
        for stored in history.episodes[self.episodes :]:  # those of a checkpoint
            self._take_in(stored)
        while self.added_steps <= self.online.steps_by(history.step):
            history.episodes.append(self._play())
            self._take_in(history.episodes[-1])

    def outcome(self, history: History) -> OnlineOutcome:
        whole = [episode for episode in history.episodes if episode["whole"]]
        returns, references = [episode["return"] for episode in whole], self.environment.references
        regret = (
            100 - references.score(statistics.fmean(returns)) if references and returns else None
        )
        lengths = tuple(len(episode["rewards"]) for episode in whole)
        return OnlineOutcome(returns=tuple(returns), lengths=lengths, regret=regret)

    def keep_episodes(self, folder: Path) -> None:
        """As a dataset in the environment's own units, which `--pool` or any command can read."""
        from offbench.catalog.minari.writer import choose_id, write_minari

        played, info = join(self._pieces[-self.episodes :]), self.policy.agent.info
        seen, width = info.observation_space, info.observation_space.size
        width -= seen.appended_mask
        masks = {ACTION_MASK: played.observations[:, width:]} if seen.appended_mask else {}
        environment = self.environment.replace(code=None)
        dataset = replace(
            played,
            observations=played.observations[:, :width],
            final_observations=played.final_observations[:, :width],
            rewards=played.rewards + np.float64(info.reward_offset),
            truncated=~played.terminated,
            extras={**played.extras, **masks},
            observation_space=seen.replace(masked=False, appended_mask=0),
            action_space=self.spec.task.dataset.action_space,
            origin=Origin(id=choose_id("online", folder), environment=environment),
        )
        shutil.rmtree(folder / EPISODES_FOLDER, ignore_errors=True)
        write_minari(dataset, dataset.origin.id, folder / EPISODES_FOLDER, "Played while learning.")

    def _take_in(self, stored: dict[str, Any]) -> None:
        info, length = self.policy.agent.info, len(stored["rewards"])
        actions = info.action_space
        if actions.discrete:  # they are stored as positions already
            actions = actions.replace(values=tuple(range(actions.size)), shape=())
        fields = {key: stored[key] for key in stored.keys() - {"return", "whole"}}
        episode = Episode(**tree_map_only(Tensor, Tensor.numpy, fields), truncated=False)
        origin = Origin(id="An online episode")
        self.add(
            from_episodes(
                [episode], length, info.observation_space, actions, origin, flattened=True
            )
        )
        self.curriculum.observe(stored["return"], length)
        self.episodes += 1

    def _play(self) -> dict[str, Any]:
        """In the form that a checkpoint keeps."""
        from offbench.envs.build import make_env

        info, options = self.policy.agent.info, self.spec.options
        guided = self.curriculum.guide_steps if self.online.mode == "guided" else 0
        player = HandOver(PolicyPlayer(self.guide), PolicyPlayer(self.policy, explore=True), guided)
        entropy = [options.seed, int(Stream.ONLINE), self.episodes]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        recorder = Recorder(info.observation_space, info.extras, self.policy.raw_dtype)
        with (
            make_env(self.environment, options.allow_entry_points) as env,
            self.policy.evaluating(),
        ):
            live = LiveEpisode(env, seed, task_of(self.environment, self.episodes))
            play(player, [live], recorder, self.online.steps - self.added_steps)
        episode = recorder.episode()
        fields = vars(episode) | {
            "rewards": (episode.rewards - info.reward_offset).astype(np.float32)
        }
        del fields["truncated"]
        if info.discrete:
            fields["actions"], _ = index_actions("The policy", episode.actions, info.action_space)
        stored = tree_map_only(np.ndarray, torch.from_numpy, fields)
        return stored | {"return": sum(recorder.rewards), "whole": live.ended}
