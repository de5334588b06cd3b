"""Where policies are scored, as plain data. Reading this imports no simulator."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field, PositiveInt

from offbench.code.versions import Code
from offbench.support.schema import Model

OWN_ENVIRONMENTS = {
    "offbench/Hopper-v2": "offbench.envs.d4rl.locomotion:Hopper",
    "offbench/Walker2d-v2": "offbench.envs.d4rl.locomotion:Walker2d",
    "offbench/HalfCheetah-v2": "offbench.envs.d4rl.locomotion:HalfCheetah",
    "offbench/Ant-v2": "offbench.envs.d4rl.locomotion:Ant",
    "offbench/AntMaze-v2": "offbench.envs.d4rl.antmaze:AntMaze",
    "offbench/Maze2D-v1": "offbench.envs.d4rl.maze2d:Maze2D",
    "offbench/Adroit-v1": "offbench.envs.d4rl.adroit:make_adroit",
    "offbench/Kitchen-v0": "offbench.envs.d4rl.kitchen:Kitchen",
    # On today's physics: for the built-in mazes, and for the stored runs that were scored there.
    "offbench/Maze2D-v0": "offbench.envs.maze:Maze2D",
    "offbench/Adroit-v0": "offbench.envs.adroit:make_adroit",
    "offbench/PushT-v0": "offbench.envs.pusht:PushT",
    "offbench/OGBench-v0": "offbench.envs.ogbench:OGBench",
}


class References(Model):
    """The returns that score 0 and 100."""

    random: float
    expert: float

    def score(self, mean_return: float) -> float:
        return 100 * (mean_return - self.random) / (self.expert - self.random)


class Comparability(Model):
    """How far a score may be set beside those in papers."""

    level: Literal["approximate", "none"]
    reason: str


class Wrapper(Model):
    entry_point: str
    kwargs: dict[str, Any] = {}


class Reward(Model):
    """A function that pays in place of the environment. Nothing is ever imported by this name."""

    name: str
    function: str
    code: Code
    references: References | None = None


class Environment(Model):
    """Plain data: `offbench.envs.build` decides whether the code that it names may run."""

    id: str
    kwargs: dict[str, Any] = {}
    max_episode_steps: int | None = None
    entry_point: str | None = None
    wrappers: tuple[Wrapper, ...] = ()
    references: References | None = None
    comparability: Comparability | None = None
    # These are left out of stored files at their defaults, which keeps older hashes as they are.
    # Episodes take turns at the reset option `task_id`, from 1 to this.
    tasks: PositiveInt | None = Field(default=None, exclude_if=lambda tasks: tasks is None)
    # If so, the score is the percentage of episodes whose last `info` says success.
    scored_by_success: bool = Field(default=False, exclude_if=lambda scored: not scored)
    # The task's own test starts. A final evaluation plays them before any of the run's.
    test_seeds: tuple[int, ...] = Field(default=(), exclude_if=lambda seeds: not seeds)
    # So many episodes are played at each task: the first is seeded, and the rest are not.
    lifetime: PositiveInt | None = Field(default=None, exclude_if=lambda count: count is None)
    # In place of `tasks`, the values of `task_id`. They were held out from training.
    task_ids: tuple[int, ...] = Field(default=(), exclude_if=lambda ids: not ids)
    rewards: tuple[Reward, ...] = Field(default=(), exclude_if=lambda rewards: not rewards)
    code: Code | None = Field(default=None, exclude_if=lambda code: code is None)  # if a user's

    def paying(self, reward: Reward) -> Environment:
        """The task that one of its `rewards` sets."""
        return self.replace(
            rewards=(reward,), references=reward.references, scored_by_success=False
        )


_DOMAINS = {
    "locomotion": ("hopper", "halfcheetah", "walker2d", "ant", "humanoid", "swimmer"),
    "maze": ("pointmaze", "maze2d"),
    "antmaze": ("antmaze",),
    "adroit": ("adroithandpen", "adroithanddoor", "adroithandhammer", "adroithandrelocate"),
    "kitchen": ("frankakitchen", "kitchen"),
}


def domain_of(environment_id: str) -> str:
    family = environment_id.rpartition("/")[2].partition("-")[0].partition("_")[0].lower()
    return next((domain for domain, names in _DOMAINS.items() if family in names), "unknown")
