"""Where a dataset comes from."""

from __future__ import annotations

from offbench.envs.description import Environment
from offbench.support.schema import Model


class Origin(Model):
    id: str  # a file's is its bare name, so that no record holds a user's folders
    environment: Environment | None = None
    domain: str = "unknown"
    task: str | None = None  # a D4RL family such as "hopper", for the papers' own settings
    notes: tuple[str, ...] = ()  # what the reader assumed, to be shown to the user
    layout: str | None = None  # how a file's keys were read
    account: tuple[str, ...] = ()  # what became of each of its keys and rows
    # For each episode, where the file has them: its id, and the line of its first step.
    episode_names: tuple[str, ...] = ()
    first_lines: tuple[int, ...] = ()
