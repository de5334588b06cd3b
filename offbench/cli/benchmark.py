"""`offbench benchmark` and `offbench tune`."""

from __future__ import annotations

import argparse
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offbench.cli import parsing
from offbench.cli.output import print_table, print_tables, printable
from offbench.support.errors import OffbenchError
from offbench.support.words import count_of

if TYPE_CHECKING:
    from offbench.protocol.suite import Suite
    from offbench.run.options import Options
    from offbench.sweep.job import Job
    from offbench.sweep.jobs import Swept
    from offbench.sweep.worker import Executor, Failure

RUNS, TUNING = Path("runs"), Path("tuning")
TABLE_FILE = "leaderboard.md"
SOME_FAILED = 1
_SUITE_HELP = "a shipped suite, such as quick, core or d4rl-remade, or a TOML file"


def add_commands(commands: parsing.Commands) -> None:
    parser = commands.add("benchmark", "Run a suite on all cores and print its table.", benchmark)
    parser.add_argument("suite", metavar="SUITE", help=_SUITE_HELP)
    parser.add_argument(
        "--algorithms", nargs="+", metavar="A", help="names, .py files or .toml entry files"
    )
    parser.add_argument("--datasets", nargs="+", default=[], metavar="ID", help="default: all")
    parser.add_argument(
        "--vary",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=A,B",
        help="an ablation: a row for each value, or for each combination",
    )
    parser.add_argument(
        "--steps", type=parsing.positive, metavar="N", help="in place of the budget"
    )
    parser.add_argument(
        "--stop-after",
        type=parsing.minutes,
        metavar="MINUTES",
        help="save the runs and stop by then; the same command goes on",
    )
    parser.add_argument(
        "--originals", action="store_true", help="original files for remade ones, at full length"
    )
    _add_sweep_flags(parser, "the suite's", "runs/SUITE")
    parser.takes_settings = True
    parser.epilog = "Any other flag is a setting of the algorithms that have it, as in --beta 5."

    parser = commands.add("tune", "Search a few settings, on seeds that no board uses.", tune)
    parser.add_argument("algorithm", metavar="ALGORITHM", help="a name or a .py file")
    parser.add_argument("--suite", metavar="SUITE", required=True, help=_SUITE_HELP)
    parser.add_argument(
        "--try",
        dest="search",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=A,B",
        help="values, or a range as LOW..HIGH or log:LOW..HIGH (default: its `search_space`)",
    )
    parser.add_argument(
        "--draws",
        type=parsing.positive,
        metavar="N",
        help="draw so many settings at random, and not every combination",
    )
    parser.add_argument(
        "--datasets", nargs="+", default=[], metavar="ID", help="default: the suite's tuning ones"
    )
    parser.add_argument("--name", help="of the tuned entry (default: ALGORITHM_tuned)")
    _add_sweep_flags(parser, "100", "tuning/SUITE/ALGORITHM")


def _add_sweep_flags(parser: parsing.Parser, seeds: str, out: str) -> None:
    add = parser.add_argument
    add("--seeds", nargs="+", type=parsing.seed, metavar="N", help=f"default: {seeds}")
    add(
        "--stop-at",
        type=parsing.positive,
        metavar="N",
        help="score each run after so many updates; a later command goes on from there",
    )
    add("--out", type=Path, metavar="DIR", help=f"default: {out}")
    add("--overwrite", action="store_true", help="replace the runs that differ from these")
    add("--dry-run", action="store_true", help="count the runs and estimate their time")
    add("--executor", choices=["local", "slurm"], default="local")
    add(
        "--workers",
        type=parsing.positive,
        metavar="N",
        help="processes at once (default: one for each core, or two for each GPU)",
    )
    add(
        "--together",
        type=parsing.positive,
        metavar="N",
        help="runs that share a process (default: 32 in cohorts, 8 on a GPU, else 1)",
    )
    add(
        "--cohorts",
        action=argparse.BooleanOptionalAction,
        help="update runs that share a graph as one (default: on this machine's GPUs)",
    )
    add("--device", nargs="+", default=["cpu"], metavar="D", help="cpu, cuda (every GPU) or cuda:N")
    add("--compile", action=argparse.BooleanOptionalAction, help="as for `offbench train`")
    add("--precision", choices=["fp32", "tf32", "bf16", "fastest"], help="as for `offbench train`")
    add("--wandb", action="store_true", help="also log to Weights & Biases")
    add("--tensorboard", action="store_true", help="also log to TensorBoard, in each run's folder")
    add("--minutes", type=parsing.positive, default=120, metavar="N", help="Slurm's time limit")
    add("--sbatch", nargs="+", default=[], metavar="KEY=VALUE", help="such as partition=gpu mem=8G")


def benchmark(arguments: argparse.Namespace) -> int:
    from offbench.protocol.suite import find_suite_entry, load_suite

    deadline = arguments.stop_after and time.time() + 60 * arguments.stop_after
    suite = load_suite(arguments.suite)
    folder = Path() if arguments.algorithms else _suite_folder(arguments)
    entries = [find_suite_entry(name, suite, folder) for name in arguments.algorithms or ()]
    values = _lists("--vary", arguments.vary)
    for name in values.keys() & arguments.settings.keys():
        raise OffbenchError(f"{name} is both set and varied. Give one or the other.")
    values |= {name: [value] for name, value in arguments.settings.items()}

    from offbench.catalog.listing import original_id
    from offbench.protocol.results import baselines, find_records, find_suites
    from offbench.reporting import guests
    from offbench.reporting.export import export
    from offbench.reporting.grouping import make_boards, pointing_to
    from offbench.reporting.table import make_tables, with_failed
    from offbench.support.files import write_text
    from offbench.sweep import variations
    from offbench.sweep.jobs import list_jobs

    datasets = suite.dataset_ids(arguments.datasets)
    if arguments.originals:
        suite, datasets = variations.on_originals(suite), list(map(original_id, datasets))
    entries = entries or [find_suite_entry(name, suite, folder) for name in suite.algorithms]
    entries = variations.vary(entries, suite, values, arguments.flags)
    suite = variations.with_steps(suite, arguments.steps) if arguments.steps else suite
    out, seeds = arguments.out or RUNS / suite.name, arguments.seeds or suite.seeds
    where = out, _options(suite, arguments), _suite_folder(arguments)
    jobs = list_jobs(suite, entries, seeds, *where, datasets)
    for entry in entries:
        if (TUNING / suite.name / entry.name).is_dir() and not entry.tuning:
            print(
                f"note: {entry.name} was tuned in {TUNING / suite.name / entry.name}. Run the "
                ".toml entry there, and the records will say so.",
                file=sys.stderr,
            )
    if arguments.dry_run:
        return _forecast(jobs, arguments)
    swept = _sweep([job.replace(deadline=deadline) for job in jobs], out, arguments)
    shipped = baselines()
    records = [record for record in find_records(out) if record.suite == suite.stamp]
    boards = (
        make_boards(records, find_suites(out), shipped, at=arguments.stop_at) if records else []
    )
    boards = [pointing_to(board, swept.records.values()) for board in boards]
    ran = {record.entry for record in swept.records.values()}
    failed = dict.fromkeys(
        job.entry.name for job, _ in _failures(swept) if job.entry.name not in ran
    )
    tables = make_tables(boards, guests=guests.chosen(shipped, None))
    if tables := with_failed(tables, suite, failed):
        write_text(out / TABLE_FILE, export(tables, "markdown"))
        print_tables(tables)
        print(f"\nSaved as {out / TABLE_FILE}")
    return _report(swept)


def tune(arguments: argparse.Namespace) -> int:
    from offbench.protocol.suite import find_entry, load_suite

    suite, entry = load_suite(arguments.suite), find_entry(arguments.algorithm)
    search = _lists("--try", arguments.search)

    from offbench.reporting.table import number
    from offbench.sweep import tuning

    out = arguments.out or TUNING / suite.name / entry.name
    seeds = arguments.seeds or [tuning.free_seed(suite)]
    where = out, _options(suite, arguments), _suite_folder(arguments)
    trials = tuning.list_trials(
        entry, suite, search, arguments.datasets, seeds, *where, arguments.draws
    )
    jobs = [job for trial in trials for job in trial.jobs]
    if arguments.dry_run:
        return _forecast(jobs, arguments)
    if (swept := _sweep(jobs, out, arguments)).failures:
        return _report(swept)

    name = arguments.name or f"{entry.name}_tuned"
    outcome = tuning.choose(entry, name, trials, swept.records, out, tuning.ranges_in(search))
    path = out / "entry.toml"
    tuning.write_entry(outcome.entry, path)
    assert outcome.entry.tuning
    chosen = outcome.entry.tuning.chosen
    rows = [
        [*map(str, trial.settings.values())]
        + [
            number(means[index]) + (" *" if chosen[domain] == trial.settings else "  ")
            for domain, means in outcome.results.items()
        ]
        for index, trial in enumerate(trials)
    ]
    domains = ["other data" if domain == "unknown" else domain for domain in outcome.results]
    print_table([*trials[0].settings, *domains], rows, left=len(trials[0].settings))
    spent = outcome.entry.tuning
    print(
        f"\n* is chosen. The entry's records will state these {spent.runs} runs, with their "
        f"{spent.episodes:,} episodes and {spent.environment_steps:,} environment steps:"
    )
    print(shlex.join(["offbench", "benchmark", arguments.suite, "--algorithms", str(path)]))
    return 0


def _suite_folder(arguments: argparse.Namespace) -> Path:
    return Path(arguments.suite).parent


def _options(suite: Suite, arguments: argparse.Namespace) -> Options:
    from offbench.sweep.job import suite_options

    names = "compile", "wandb", "tensorboard", "precision", "stop_at", "out", "overwrite"
    flags = {name: getattr(arguments, name) for name in names}
    return suite_options(suite, device=arguments.device[0], **flags)


def _lists(flag: str, words: list[str]) -> dict[str, list[Any]]:
    """Values that hold commas themselves are parted by semicolons."""
    return {
        name.replace("-", "_"): values.split(";" if ";" in values else ",")
        for name, values in parsing.pairs(flag, words).items()
    }


def _executor(out: Path, arguments: argparse.Namespace) -> Executor:
    if arguments.executor == "local":
        from offbench.sweep.local import LocalExecutor, device_slots

        if arguments.sbatch:
            raise OffbenchError("--sbatch needs --executor slurm.")
        if arguments.wandb and (arguments.together or 1) > 1:
            raise OffbenchError("--wandb logs one run in a process, so it needs --together 1.")
        return LocalExecutor(device_slots(arguments.device, arguments.workers), arguments.together)

    from offbench.sweep.slurm import SlurmExecutor

    if arguments.device not in (["cpu"], ["cuda"]):
        raise OffbenchError("Slurm chooses the GPU: use --device cpu or --device cuda.")
    gpu, options = arguments.device == ["cuda"], parsing.pairs("--sbatch", arguments.sbatch)
    return SlurmExecutor(out, gpu, arguments.minutes, arguments.workers, options)


def _sweep(jobs: list[Job], out: Path, arguments: argparse.Namespace) -> Swept:
    from offbench.sweep.jobs import run_sweep

    cohorts = _in_cohorts(arguments)
    return run_sweep(
        [job.replace(in_cohort=cohorts) for job in jobs], out, _executor(out, arguments)
    )


def _in_cohorts(arguments: argparse.Namespace) -> bool:
    usual = arguments.executor == "local" and "cpu" not in arguments.device
    usual = usual and arguments.compile is not False and not arguments.wandb
    return usual if arguments.cohorts is None else arguments.cohorts


def _failures(swept: Swept) -> list[tuple[Job, Failure]]:
    from offbench.sweep.worker import OUT_OF_TIME

    return [(job, failure) for job, failure in swept.failures if failure.cause != OUT_OF_TIME]


def _report(swept: Swept) -> int:
    failures = _failures(swept)
    if left := len(swept.failures) - len(failures):
        runs = count_of(left, "run")
        print(f"The time is up, with {runs} left. The same command goes on.", file=sys.stderr)
    for job, failure in failures:
        line = f"failed: {job.label}: {failure.cause} (log: {failure.log})"
        print(printable(line), file=sys.stderr)
    return SOME_FAILED if failures else 0


def _forecast(jobs: list[Job], arguments: argparse.Namespace) -> int:
    from offbench.support.cores import usable_cores
    from offbench.sweep.forecast import Duration, duration_of_one
    from offbench.sweep.jobs import sort_out, with_bases

    on_card = "cpu" not in arguments.device
    _, left = sort_out(jobs := with_bases(jobs), fetch=False)
    rows, durations = [], list[Duration]()
    for name in dict.fromkeys(job.entry.name for job in jobs):
        own = [job for job in jobs if job.entry.name == name]
        pending = [job for job in left if job.entry.name == name]
        each = duration_of_one(pending, on_card) if pending else Duration(0, False)
        durations += [each] * len(pending)
        shown = "over " * each.cut_short + _duration(each.seconds) if pending else "-"
        rows.append([name, str(len(own)), str(len(pending)), shown])
    print_table(["entry", "runs", "to run", "each"], rows)
    seconds, local = [each.seconds for each in durations], arguments.executor == "local"
    at_once = arguments.workers or (usable_cores() if local else len(durations) or 1)
    total, where = sum(seconds) / at_once, f"{at_once} at once"
    if on_card and local:
        total, where = sum(each.card_seconds for each in durations), "on one GPU"
    about = "over" if any(each.cut_short for each in durations) else "about"
    counts = f"{count_of(len(jobs), 'run')}, {len(durations)} to run"
    print(f"\n{counts}: {about} {_duration(max([total, *seconds]))}, {where}.")
    basis = "each update's FLOPs, and an H100's speed" if on_card else "a moment on this CPU"
    print(f"That is from {basis}, and allows for compiling.")
    return 0


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
