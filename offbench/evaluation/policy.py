"""A trained policy in the environment's own units, and the file that holds it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from offbench.agent import Agent, BaseConfig, Info, Memory, Step
from offbench.code.algorithm_files import Algorithm, AlgorithmSource, find_algorithm
from offbench.contract import settings
from offbench.contract.spaces import ACHIEVED_GOAL, DESIRED_GOAL, ObservationSpace
from offbench.data.units import Units
from offbench.envs.description import Environment
from offbench.evaluation import known_code
from offbench.nn import Adam
from offbench.protocol import migrations
from offbench.protocol.record import AlgorithmStamp
from offbench.support import randomness
from offbench.support.devices import CPU, find_device
from offbench.support.errors import OffbenchError, reading
from offbench.support.files import atomic
from offbench.support.schema import Model

POLICY_FILE = "policy.safetensors"
_HEADER_KEY = "offbench"
NO_REWARD = "This policy has been told no reward. Give one with --reward, or `set_reward`."


class NonFiniteAction(OffbenchError):
    pass


class Header(Model):
    """All that is needed beside the weights. It names an algorithm, and never a path."""

    migrations = migrations.POLICY

    format_version: int = 4
    algorithm: AlgorithmStamp
    config: dict[str, Any]
    info: Info
    environment: Environment | None
    seed: int
    episodes: int
    base: Header | None = None  # of the policy that this one refines, whose weights it holds too


class Policy(nn.Module):
    """Call `reset()` before each episode, then `act(observation, reward)` at each step."""

    def __init__(
        self, agent: Agent, header: Header, algorithm: Algorithm, base: Policy | None = None
    ) -> None:
        super().__init__()
        self.agent, self.header, self.algorithm = agent, header, algorithm
        self.units: Units = (
            base.units if base else Units(agent.config, agent.info, agent.takes_goals)
        )
        if base:
            agent.base = base.agent.requires_grad_(False).eval()
        self.forgets = False  # between episodes, though it could remember
        self.reset()

    @property
    def device(self) -> torch.device:
        return self.units.observation_mean.device

    @property
    def raw_dtype(self) -> Any:
        return np.float64 if self.agent.info.in_float64 else np.float32

    def reset(self) -> None:
        self._memory: Memory = {}
        self._timestep = 0

    def next_episode(self) -> None:
        """As `reset`, but an in-context policy keeps its memory. Give `act` the last reward."""
        self._memory = self._memory if self.agent.in_context and not self.forgets else {}
        self._timestep = 0

    @property
    def lacks_reward(self) -> bool:
        """Whether it is a zero-shot policy that has not been told what to do."""
        return self.agent.zero_shot and not self.agent.get_buffer("labelled.rewards").any()

    def set_reward(self, rewards: Any, observations: Any = None) -> None:
        """Tell a zero-shot policy what to do, with no more training.

        `rewards` is a function of an array of flat observations, or one number for arriving at
        each of `observations`.
        """
        from offbench.envs.rewards import paid

        if not self.agent.zero_shot:
            raise OffbenchError(f"{self.header.algorithm.name} cannot take a new reward.")
        kept, labels = map(self.agent.get_buffer, ["labelled.observations", "labelled.rewards"])
        if observations is None:
            raw = kept * self.units.observation_scale + self.units.observation_mean
            values = paid(rewards, raw.cpu().numpy())
        else:
            flat = self.agent.info.observation_space.flatten(observations, len(rewards), np.float64)
            picks = np.linspace(0, len(flat), len(kept), endpoint=False).astype(int)
            values = paid(lambda _: rewards, flat)[picks]
            kept.copy_(self.units.observations(torch.tensor(flat[picks], device=self.device)))
        if not np.ptp(values):
            raise OffbenchError(
                f"That reward is {values[0]:g} at all {len(kept):,} states, so it prefers nothing."
            )
        labels.copy_(torch.from_numpy(values / np.abs(values).max()))
        self.reset()

    @property
    def remembers(self) -> bool:
        """Whether it has kept anything from the actions since `reset()`."""
        return bool(self._memory)

    def act(
        self, observation: Any, reward: float = 0.0, goal: Any = None, action_mask: Any = None
    ) -> Any:
        """`reward` is what the previous action earned; return-conditioned policies need it.

        Goal-conditioned ones need `goal`, unless the observation has a `desired_goal`. One that
        learned from masks needs `action_mask`, unless the observation has that.
        """
        if bool(self.agent.info.observation_space.appended_mask) != (action_mask is not None):
            needs = "needs an" if action_mask is None else "was not trained to take an"
            raise OffbenchError(f"This policy {needs} action_mask beside each observation.")
        if self.lacks_reward:
            raise OffbenchError(NO_REWARD)
        if goal is not None and not self.agent.takes_goals:
            raise OffbenchError(f"{self.header.algorithm.name} takes no goal.")
        if goal is None and isinstance(observation, Mapping):
            goal = observation.get(DESIRED_GOAL)
        goals = self.flatten_goal(goal) if self.agent.takes_goals else None
        return self.act_flat(self.flatten(observation, action_mask), [reward], goals=goals)[0]

    def flatten(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        space = self.agent.info.observation_space
        flat = space.flatten(observation, 1, self.raw_dtype, action_mask)
        return space.join(flat, space.pick_images(observation)) if space.images else flat

    def flatten_goal(self, goal: Any) -> np.ndarray:
        if goal is None:
            raise self._no_goal()
        achieved = self.agent.info.observation_space.under(ACHIEVED_GOAL)
        try:
            if not achieved:
                return self.flatten(goal)
            return ObservationSpace(parts=achieved).flatten(
                {ACHIEVED_GOAL: goal}, 1, self.raw_dtype
            )
        except OffbenchError as error:
            kind = "an `achieved_goal`" if achieved else "an observation"
            raise OffbenchError(f"A goal must look like {kind} of the data: {error}") from None

    def rehearse(self, flat: np.ndarray) -> list[Any]:
        """Act where no task is set, to count or time it. Each row is its own goal."""
        goals = flat[:, self.agent.info.goal_span] if self.agent.takes_goals else None
        return self.act_flat(flat, [0.0] * len(flat), goals=goals)

    def act_flat(
        self,
        flat: np.ndarray,
        rewards: Sequence[float],
        explore: bool = False,
        goals: np.ndarray | None = None,
        ended: Sequence[bool] = (),
    ) -> list[Any]:
        """One action for each row of `flat`: episodes that began at the same `reset()`."""
        info, lasting = self.agent.info, self.agent.in_context
        before = {k: v.clone() for k, v in self._memory.items()} if lasting and any(ended) else {}
        if not (np.isfinite(flat).all() and np.isfinite(rewards).all()):
            raise OffbenchError("The policy was given an observation or reward that is not finite.")
        earned = self.units.earned(torch.tensor(rewards, dtype=torch.float64, device=self.device))
        latest = self.units.observations(torch.tensor(flat, device=self.device))
        timesteps = torch.full((len(flat),), self._timestep, device=self.device)
        step = Step(
            observations=self.units.stacked(latest, timesteps, self._memory),
            rewards=earned if self._timestep or lasting else torch.zeros_like(earned),
            timesteps=timesteps,
            goals=self._goals(goals) if self.agent.takes_goals else None,
        )
        with torch.no_grad():
            choose = self.agent.explore if explore else self.agent.act
            actions = self._checked(choose(step, self._memory), len(flat))
        actions = self.units.allowed(actions, latest)
        for name, values in before.items():  # an episode that waits for the rest learns nothing
            waits = torch.tensor(ended, device=self.device).view(-1, *[1] * (values.ndim - 1))
            self._memory[name] = torch.where(waits, values, self._memory[name])
        self._timestep += 1
        if (space := info.action_space).values is not None:
            chosen = [space.values[index] for index in actions.tolist()]
            return list(np.reshape(chosen, (-1, *space.shape))) if space.multi_discrete else chosen
        raw = self.units.raw_actions(actions).cpu().numpy()
        return list(raw.reshape(len(flat), *info.action_space.shape))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Dropout off. Afterwards each module gets its own mode back, not its parent's."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training

    def weights(self) -> dict[str, Tensor]:
        """Parameters and buffers, less the optimisers' and the scratch buffers."""
        skipped = tuple(f"{name}." for name, m in self.named_modules() if isinstance(m, Adam))
        return {k: v for k, v in self.state_dict().items() if not k.startswith(skipped)}

    def save(self, path: Path) -> None:
        tensors = {name: value.cpu().contiguous().clone() for name, value in self.weights().items()}
        with atomic(path) as scratch:
            # Written by Python, so that a full disk is an OSError.
            scratch.write_bytes(save(tensors, {_HEADER_KEY: self.header.model_dump_json()}))

    def _goals(self, goals: np.ndarray | None) -> Tensor:
        if goals is None:
            raise self._no_goal()
        if not np.isfinite(goals).all():
            raise OffbenchError("The policy was given a goal that is not finite.")
        return self.units.goals(torch.tensor(goals, device=self.device))

    def _no_goal(self) -> OffbenchError:
        return OffbenchError(
            f"{self.header.algorithm.name} needs a goal. An environment sets one as `desired_goal` "
            'in its observations, or as `info["goal"]` at a reset; `act` takes `goal=`. To train '
            "without scoring, add --env none."
        )

    def _checked(self, actions: Tensor, count: int) -> Tensor:
        info = self.agent.info
        shape = (count,) if info.discrete else (count, info.action_size)
        if not isinstance(actions, Tensor) or actions.shape != shape:
            got = tuple(actions.shape) if isinstance(actions, Tensor) else type(actions).__name__
            raise OffbenchError(f"act() must return a tensor of shape {shape}; it gave {got}.")
        if not actions.isfinite().all():
            raise NonFiniteAction("The policy chose an action that is not finite.")
        if info.discrete and (
            actions.is_floating_point() or actions.min() < 0 or actions.max() >= info.action_size
        ):
            raise OffbenchError(f"act() must return integers from 0 to {info.action_size - 1}.")
        return actions


def make_agent(agent_class: type[Agent], config: BaseConfig, info: Info) -> Agent:
    """A return that the user asks for is in the log's rewards, and the agent's lack the offset."""
    if info.reward_offset and (wish := getattr(config, "target_return", None)) is not None:
        changes: Any = {"target_return": wish - info.reward_offset * info.horizon}
        config = dataclasses.replace(config, **changes)
    return agent_class(config, info)


def load_policy(
    run: str | os.PathLike[str],
    *,
    algorithm: AlgorithmSource | Algorithm | None = None,
    device: str = "cpu",
    changes: Mapping[str, Any] | None = None,
) -> Policy:
    """Load a run folder's policy, or a policy file. Neither the dataset nor the run is needed.

    `algorithm` names the code of a policy whose algorithm has never been trained on this machine.
    `changes` gives new values to hyperparameters of acting, such as a guidance weight.
    """
    path = Path(run).expanduser()
    path = path / POLICY_FILE if path.is_dir() else path
    if not path.is_file():
        raise OffbenchError(
            f"There is no policy at {path}. A run has one once it has finished without diverging."
        )
    with reading(path, SafetensorError), safe_open(path, "pt") as file:
        stored = (file.metadata() or {}).get(_HEADER_KEY)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if stored is None:
        raise OffbenchError(f"{path} is not an offbench policy file.")
    header = Header.parse(stored, path)
    policy = _untrained(header, algorithm, changes or {}, path)
    shapes = {name: value.shape for name, value in policy.weights().items()}
    for name in sorted(shapes.keys() | tensors.keys()):
        if name not in tensors or shapes.get(name) != tensors[name].shape:
            raise OffbenchError(
                f"The weights in {path} do not fit {policy.algorithm.name}: "
                f"they disagree about {name}."
            )
    policy.load_state_dict(tensors, strict=False)
    return policy.to(find_device(device)).eval()


def _untrained(
    header: Header,
    algorithm: AlgorithmSource | Algorithm | None,
    changes: Mapping[str, Any],
    path: Path,
) -> Policy:
    code = find_algorithm(algorithm) if algorithm else known_code.recall(header.algorithm, path)
    if header.base and "base" in changes:
        raise OffbenchError("The base is part of this policy, so it cannot be changed.")
    config = settings.build_config(
        settings.config_class(code.agent_class), {**header.config, **changes}
    )
    header = header.replace(config=settings.as_dict(config)) if changes else header
    base = _untrained(header.base, None, {}, path) if header.base else None
    with randomness.seeded(header.seed, CPU):
        return Policy(make_agent(code.agent_class, config, header.info), header, code, base)
