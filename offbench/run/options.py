"""What a user may choose about a run, apart from the algorithm's own settings."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from offbench.envs.choice import Choice
from offbench.protocol.stamps import WantedPrecision
from offbench.support.errors import OffbenchError
from offbench.support.schema import Model

# A config's field takes over any other flag of its name, so that a new flag breaks no file.
RESERVED = frozenset(
    {"algorithm", "dataset", "env", "preset", "steps", "seed", "device", "out", "episodes"}
)


class Options(Model):
    """Each field is a flag of `offbench train` and a keyword of `offbench.train`."""

    env: Any = Field(
        None, description="a Gymnasium id, module:Id-v0, module:Class or none (default: the data's)"
    )
    env_kwargs: Any = Field(None, description="the environment's arguments, as NAME=VALUE ...")
    reference_returns: Any = Field(
        None, description="RANDOM EXPERT: the returns that score 0 and 100"
    )
    rewards: Any = Field(
        None, description="score a zero-shot method on each of these, as module:function ..."
    )
    lifetime: PositiveInt | None = Field(
        None, description="episodes to play at each task (default: 1, or for in-context up to 20)"
    )
    held_out_tasks: tuple[int, ...] = Field(
        (), description="task_id values to leave out of training, and to score on"
    )
    preset: str = Field("small", description="small or paper")
    steps: PositiveInt | None = Field(
        None, description="updates (default: the preset's, or what the core budget allows)"
    )
    stop_at: PositiveInt | None = Field(
        None, description="score and record after this many of the updates; a later command goes on"
    )
    extend: bool = Field(False, description="lengthen a run that has ended, to --steps")
    seed: int = Field(0, ge=0, lt=2**32, description="seeds weights, batches and episodes [0]")
    device: str = Field("cpu", description="cpu, cuda or cuda:N")
    precision: WantedPrecision = Field(
        "fp32", description="of large matrix products: fp32, bf16, tf32 (on a GPU) or fastest"
    )
    out: Path | None = Field(
        None, description="the run folder (default: runs/ALGORITHM/DATASET/seed-N)"
    )
    overwrite: bool = Field(False, description="replace the run that is in the folder")
    wandb: bool = Field(False, description="also log to Weights & Biases")
    tensorboard: bool = Field(False, description="also log to TensorBoard, in the run folder")
    episodes: PositiveInt | None = Field(
        None, description="episodes in the final evaluation (default: 10, or 20 in mazes)"
    )
    progress_checks: NonNegativeInt = Field(
        4, description="evaluations during training, for the learning curve"
    )
    progress_episodes: PositiveInt = Field(3, description="episodes in each of those")
    compile: bool | None = Field(
        None,
        description="run each update as one graph, or with --no-compile never "
        "(default: on a GPU, and on a CPU when the run is long enough to repay it)",
    )
    holdout: float = Field(
        0.0, ge=0, lt=1, description="share of the episodes kept back, to log validation losses"
    )
    episode_weights: Literal["return", "advantage"] | None = Field(
        None, description="draw better episodes more often: by return, or by advantage"
    )
    weight_temperature: PositiveFloat = Field(
        0.1, description="for --episode-weights: higher is nearer uniform"
    )
    demonstrations: Any = Field(
        None, description="a SOURCE of good episodes, to imitate or to make rewards from (OTR)"
    )
    preferences: str | Path | None = Field(
        None, description="learn the rewards from a FILE of compared segments, or from scripted:N"
    )
    episode_labels: str | None = Field(
        None, description="learn the rewards from this COLUMN's label for each episode, or returns"
    )
    reuse: Path | None = Field(None, description="take the fitted model of this RUN")
    infer_actions: bool = Field(
        False, description="fill in episodes that have no actions, by an inverse-dynamics model"
    )
    threads: PositiveInt = Field(1, description="CPU threads")
    checkpoint_seconds: NonNegativeFloat = Field(20.0, description="time between checkpoints")
    allow_entry_points: bool = Field(
        False, description="let the dataset's environment call code that is not registered"
    )

    @field_validator("held_out_tasks", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return str(given).split(",") if isinstance(given, str | int) else given

    @property
    def environment(self) -> Choice:
        return Choice.of(self.env, self.env_kwargs, self.reference_returns)

    @classmethod
    def split(
        cls, keywords: dict[str, Any], settings: Iterable[str] = ()
    ) -> tuple[Options, dict[str, Any]]:
        """The options among `keywords`, and the rest, which are the algorithm's settings."""
        flags = cls.model_fields.keys() - (set(settings) - RESERVED)
        own = {name: value for name, value in keywords.items() if name in flags}
        for name, value in own.items():
            if isinstance(value, bool) and cls.model_fields[name].annotation not in (
                bool,
                bool | None,
            ):
                raise OffbenchError(f"--{name.replace('_', '-')} needs a value.")
        try:
            options = cls(**own)
        except ValidationError as error:
            fault = error.errors()[0]
            flag = str(fault["loc"][0]).replace("_", "-")
            raise OffbenchError(f"--{flag} cannot be {fault['input']!r}: {fault['msg']}.") from None
        return options, {name: value for name, value in keywords.items() if name not in own}
