"""Running jobs as a Slurm job array, through submitit.

The queue is asked with `squeue`, because submitit's own `sacct` needs an accounting database.
"""

from __future__ import annotations

import hashlib
import logging
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from offbench.support.errors import OffbenchError
from offbench.support.workers import WORKER_VARIABLES
from offbench.sweep.job import Job
from offbench.sweep.worker import Ended, Failure, JobProgress, Report, attempt, outcome_of

POLL_SECONDS = 5
LARGEST_ARRAY = 1000  # Slurm's default limit
MOST_REQUEUES = 100  # after a time limit; pre-emptions are not counted
_SILENT_POLLS = 60

log = logging.getLogger(__name__)


class _Task:
    def __call__(self, job: str) -> Report:
        outcome: Report = {}
        attempt([Job.parse(job, "the job")], lambda *_: None, lambda _, end: outcome.update(end))
        return outcome

    def checkpoint(self, job: str) -> Any:
        """submitit calls this near a time limit. Running the job again is how it resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


@dataclass(frozen=True)
class SlurmExecutor:
    out: Path
    gpu: bool = False
    minutes: int = 120
    at_once: int | None = None
    options: dict[str, str] = field(default_factory=dict)  # sbatch's, without the dashes

    def __post_init__(self) -> None:
        try:
            import submitit  # noqa: F401
        except ImportError:
            raise OffbenchError("Slurm needs submitit: pip install 'offbench[slurm]'.") from None
        if shutil.which("sbatch") is None:
            raise OffbenchError(
                "There is no sbatch here. Run this on a Slurm cluster's login node."
            )

    @property
    def name(self) -> str:
        """One for each output folder, so that a later sweep finds this one's jobs."""
        folder = hashlib.sha256(bytes(self.out.resolve())).hexdigest()[:10]
        return f"{self._options.get('job_name', 'offbench')}-{folder}"

    @property
    def _options(self) -> dict[str, str]:
        """Spelt as submitit's parameters are, so that they replace those."""
        return {name.replace("-", "_"): value for name, value in self.options.items()}

    def wait_for_strays(self) -> None:
        if queued := self._queued():
            log.info("Waiting for %d jobs that an earlier sweep submitted.", len(queued))
            with self._cancelling():
                while self._queued():
                    time.sleep(POLL_SECONDS)

    def run(self, jobs: Sequence[Job], on_progress: JobProgress) -> Ended:
        with self._cancelling():
            waiting = self._submit(jobs)
            while waiting:
                time.sleep(POLL_SECONDS)
                queued = self._queued()  # a pre-empted job is still in it
                for number in [number for number in waiting if number not in queued]:
                    job, submitted = waiting.pop(number)
                    yield job, _outcome(submitted)

    def _submit(self, jobs: Sequence[Job]) -> dict[str, tuple[Job, Any]]:
        import submitit

        executor = submitit.SlurmExecutor(self.out / "slurm", max_num_timeout=MOST_REQUEUES)
        options = {"requeue": True, **self._options, "job_name": self.name}
        variables = WORKER_VARIABLES | {"PYTHONSAFEPATH": "1"}
        executor.update_parameters(
            job_name=self.name,
            time=self.minutes,
            cpus_per_task=1,
            array_parallelism=self.at_once or LARGEST_ARRAY,
            stderr_to_stdout=True,
            setup=[f"export {name}={shlex.quote(text)}" for name, text in variables.items()],
            additional_parameters=options,
            **({"gres": "gpu:1"} if self.gpu else {}),
        )
        texts = [
            job.with_options(device="cuda" if self.gpu else "cpu").model_dump_json() for job in jobs
        ]
        submitted: list[Any] = []
        try:
            for first in range(0, len(texts), LARGEST_ARRAY):
                if submitted and self.at_once:  # Slurm caps each array, so they go one at a time
                    after = {"dependency": f"afterany:{submitted[-1].job_id.partition('_')[0]}"}
                    executor.update_parameters(additional_parameters=options | after)
                submitted += executor.map_array(_Task(), texts[first : first + LARGEST_ARRAY])
        except submitit.core.utils.FailedJobError as error:
            raise OffbenchError(f"Slurm refused the jobs: {str(error).strip()}") from error
        if submitted:
            log.info("Submitted as %s; `squeue --name %s` shows them.", self.name, self.name)
        return {each.job_id: (job, each) for job, each in zip(jobs, submitted, strict=True)}

    def _queued(self) -> set[str]:
        listing = "--all", "--noheader", "--array", "--format=%i"  # hidden partitions too
        command = ["squeue", "--me", *listing, f"--name={self.name}"]
        for _ in range(_SILENT_POLLS):  # a busy controller times out now and then
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode == 0:
                return set(done.stdout.split())
            time.sleep(POLL_SECONDS)
        raise OffbenchError(f"squeue keeps failing: {done.stderr.strip()}")

    @contextmanager
    def _cancelling(self) -> Iterator[None]:
        try:
            yield
        finally:
            # KILL, because submitit ignores the usual signal, and a checkpoint is always whole.
            command = ["scancel", "--me", "--signal=KILL", f"--name={self.name}"]
            subprocess.run(command, capture_output=True)


def _outcome(submitted: Any) -> Path | Failure:
    import submitit

    report = {"error": "Slurm ended it: it was cancelled, or ran out of memory or time"}
    for _ in range(3):  # a shared disk may be slow to show the file
        if submitted.paths.result_pickle.exists():
            outcome, value = submitit.core.utils.pickle_load(submitted.paths.result_pickle)
            report = (
                value if outcome == "success" else {"error": str(value).strip().splitlines()[-1]}
            )
            break
        time.sleep(1)
    return outcome_of(report, submitted.paths.stdout)
