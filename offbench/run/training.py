"""One run while it trains: its policy, its history, and what it writes on the way."""

from __future__ import annotations

import logging
import math
import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import cast

from offbench.agent import Data
from offbench.evaluation.policy import POLICY_FILE, NonFiniteAction, Policy
from offbench.evaluation.rollout import Stream, episode_seeds, evaluate, evaluate_on
from offbench.protocol.record import RESULT_FILE, Record
from offbench.protocol.scores import Evaluation
from offbench.protocol.stamps import Mode
from offbench.run import base, checkpoint, ended, logs, provenance, state
from offbench.run.checkpoint import CHECKPOINT_FILE, History
from offbench.run.claim import Claim, write_claim
from offbench.run.graph import turns
from offbench.run.histograms import histograms
from offbench.run.recording import record_of
from offbench.run.trial import Trial
from offbench.run.validation import validate
from offbench.support import devices
from offbench.support.errors import OffbenchError
from offbench.support.files import write_text

Progress = Callable[[int, int], None]  # updates taken, updates planned

log = logging.getLogger(__name__)


class Diverged(Exception):
    pass


class Pause(Exception):
    """Raised by a `Progress` to stop the run, which is saved first."""


class Training:
    policy: Policy
    record: Record

    def __init__(
        self,
        claim: Claim,
        trial: Trial,
        trained_base: base.Trained | None,
        on_progress: Progress,
        resources: ExitStack,
    ) -> None:
        self.claim, self.spec, self.folder = claim, claim.spec, claim.folder
        self.trial, self.trained_base = trial, trained_base
        self.on_progress, self.resources = on_progress, resources
        self.identity, self.history = claim.identity(), History()
        self.commit = provenance.commit()  # now, since the checkout may move on while this trains
        self.resumes = self.spec.takes_updates and claim.resumes
        self.kept_mode = self.identity.mode if self.resumes else None
        self.wants_cohort = self.kept_mode == "cohort" if self.kept_mode else self.spec.in_cohort
        self.loggers: list[logs.Logger] = []
        self.divergence: str | None = None
        self.failure: Exception | None = None
        if not self.resumes:  # at once, since compiling takes a while
            write_claim(claim, self.identity)

    @property
    def going(self) -> bool:
        return not (self.divergence or self.failure)

    def attempt(self, action: Callable[[Training], None]) -> None:
        try:
            with devices.enough_memory():
                action(self)
        except Diverged as error:
            self.divergence = str(error)
        except NonFiniteAction:
            self.divergence = f"an action was not finite after update {self.history.step}"
        except Exception as error:
            self.failure = error

    def build(self) -> None:
        spec = self.spec
        self.policy = spec.build().to(spec.device)
        self.online = spec.go_online(spec, self.policy) if spec.go_online else None
        self.data = cast(Data, self.online or spec.sampler(self.policy))

    def resume(self) -> None:
        if self.resumes:
            self.history = checkpoint.load(self.folder / CHECKPOINT_FILE, self.policy)
        if (step := self.history.step) > self.spec.last_step:
            raise OffbenchError(f"{self.folder} is at update {step:,}, past --stop-at.")

    def start(self, mode: Mode, cohort: int | None = None) -> None:
        """Only now that it is sure to go on is an earlier run's folder changed."""
        spec, self.cohort = self.spec, cohort
        self._began = time.monotonic() - self.history.seconds
        if self.resumes:
            log.info("Resuming %s from update %d.", self.folder, self.history.step)
        if spec.data_settings:
            flags = shlex.join(provenance.as_flags(spec.data_settings))
            log.info(
                "For this data (domain: %s), the preset sets %s.", spec.task.info.domain, flags
            )
        if spec.task.adaptations:
            log.info("For this log, %s.", ", and ".join(spec.task.adaptations))
        self.identity = self.identity.replace(mode=mode)
        write_claim(self.claim, self.identity)
        spec.preparer.save(self.folder)
        if self.claim.earlier:
            ended.set_aside(spec, self.folder, self.claim.earlier)
        self.loggers = logs.open_loggers(spec, self.folder, self.history.step, self.resources)
        if self.online and not self.history.curve:
            self._check_progress(0)  # what fine-tuning has to improve on

    def player(self) -> Policy:
        """The present weights, on the device that plays the episodes."""
        if (twin := self.trial.cpu_twin) is None:
            return self.policy
        state.restore(twin.agent, state.capture(self.policy.agent))
        twin.units.load_state_dict(self.policy.units.state_dict())
        return twin

    def add_row(self, check: bool, validating: bool) -> None:
        """Each metric's mean since the last row, so one non-finite loss cannot slip through."""
        turns.wait_for_device()
        spec, history = self.spec, self.history
        samples: dict[str, list[tuple[float, int]]] = {}
        for names, (totals, count) in history.sums.items():
            for name, total in zip(names, totals.tolist(), strict=True):
                samples.setdefault(name, []).append((total, count))
        means = {name: sum(t for t, _ in s) / sum(n for _, n in s) for name, s in samples.items()}
        row = {**means, "step": history.step}
        history.sums = {}
        history.rows.append(row)
        if bad := [name for name, mean in means.items() if not math.isfinite(mean)]:
            raise Diverged(f"{bad[0]} was {means[bad[0]]} by update {history.step}")
        if spec.online:
            row["environment_steps"] = spec.online.steps_by(history.step)
        if validating:
            figures, history.warnings = validate(spec, self.policy, history.step - 1)
            row |= figures
        if check:
            row |= self._check_progress(int(row.get("environment_steps", history.step)))
        phases = [p for p, update in spec.cost.updates.items() if means.keys() & update.tensors]
        whole = histograms(spec, self.policy, phases) if phases and self.loggers else {}
        for logger in self.loggers:
            logger(row | {f"{name}_histogram": values for name, values in whole.items()})

    def save(self) -> None:
        turns.wait_for_device()
        for name, parameter in self.policy.agent.named_parameters():
            if not parameter.isfinite().all():
                raise Diverged(f"{name} was not finite by update {self.history.step}")
        self.history.seconds = time.monotonic() - self._began
        checkpoint.save(self.folder / CHECKPOINT_FILE, self.policy, self.history)
        self.write_metrics()

    def write_metrics(self) -> None:
        logs.write_metrics(self.folder, self.history.rows)

    def play(self, stream: Stream, episodes: int, step: int = 0) -> Evaluation | None:
        options, environment = self.spec.options, self.spec.task.environment
        if environment is None or environment.rewards or self.policy.lacks_reward:
            return None
        seeds = episode_seeds(options.seed, stream, episodes, environment, step)
        return evaluate(
            self.player(), environment, seeds, options.allow_entry_points, turns.give_way_if_long
        )

    def play_each_reward(self) -> dict[str, Evaluation]:
        spec, environment = self.spec, self.spec.task.environment
        if environment is None or self.divergence:
            return {}
        seeds = episode_seeds(spec.seed, Stream.FINAL, spec.episodes, environment)
        allowed, functions = spec.options.allow_entry_points, spec.task.reward_functions
        return {
            each.name: evaluate_on(
                function, self.player(), environment.paying(each), seeds, allowed
            )
            for each, function in zip(environment.rewards, functions, strict=False)
        }

    def end(self, evaluation: Evaluation | None) -> None:
        self.history.seconds = time.monotonic() - self._began
        if not self.divergence:
            self.policy.save(self.folder / POLICY_FILE)
        if evaluation:
            final = {"final_mean_return": evaluation.mean_return, "final_score": evaluation.score}
            for logger in self.loggers:
                logger(
                    {"step": self.history.step} | {k: v for k, v in final.items() if v is not None}
                )
        self.record = record_of(self, evaluation).replace(by_reward=self.play_each_reward())
        if self.online:
            self.online.keep_episodes(self.folder)
        # Last, because this file is what says that the run has ended.
        write_text(self.folder / RESULT_FILE, self.record.to_json(indent=2) + "\n")

    def _check_progress(self, step: int) -> dict[str, float]:
        result = self.play(Stream.PROGRESS, self.spec.options.progress_episodes, step)
        if result is None:
            return {}
        point = {"mean_return": result.mean_return, "score": result.score}
        self.history.curve.append({"step": step, **point})
        return {f"progress_{key}": value for key, value in point.items() if value is not None}
