"""`offbench estimate`, `offbench export` and `offbench finetune`."""

from __future__ import annotations

import argparse
import logging
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from offbench.cli import parsing, runs
from offbench.cli.output import print_table, printable
from offbench.cli.reading import add_reading_flags, reading_of
from offbench.support.errors import OffbenchError

if TYPE_CHECKING:
    from offbench.deploy.estimate.compare import Comparison, Interval

_FINETUNE = "offbench finetune RUN --online-steps N --out DIR [flags]"
_FINETUNE_HELP = """It resumes as `offbench train` does, and takes the same flags.

  --mode mixed         half of each batch is logged data (the default)
  --mode warm-start    none is, and 5,000 steps are gathered before the first update (WSRL)
  --mode guided        none is, and the offline policy begins each episode, ever less (JSRL)
  --mode rlpd          half is, and a new ensemble of critics takes 20 updates a step (RLPD)
  --fresh              start from new weights, as rlpd does
  --pool SOURCE ...    join earlier runs' episodes, which are in DIR/episodes, to the logged data
  --updates-per-step N another number of updates for each step in the environment
  --offline-share X    another share of logged data
  --warmup-steps N     another number of steps before the first update
  --dataset SOURCE     the run's data, if it was a file; repeat the flags that it was read with
  --env GYM_ID         default: the run's own, with its arguments and reference returns"""


def add_commands(commands: parsing.Commands) -> None:
    parser = commands.add("estimate", "Compare runs from logged data alone.", estimate)
    parser.add_argument("runs", metavar="RUN", nargs="+", help="run folders or policy files")
    parser.add_argument("--dataset", metavar="SOURCE", required=True)
    parser.add_argument(
        "--discount",
        type=float,
        metavar="X",
        help="value a discounted return without end, and not an episode's",
    )
    parser.add_argument(
        "--steps", type=parsing.positive, metavar="N", help="updates for each policy"
    )
    parser.add_argument(
        "--sample",
        type=parsing.positive,
        metavar="N",
        help="the most steps of the log to read (default: 200000)",
    )
    parser.add_argument("--seed", type=parsing.seed, default=0, metavar="N")
    parser.add_argument(
        "--algorithm", metavar="FILE.py", help="the code of someone else's policies"
    )
    parser.add_argument("--json", action="store_true")
    add_reading_flags(parser)

    parser = commands.add("export", "Write a policy as ONNX.", export)
    parser.add_argument("run", metavar="RUN", help="a run folder or a policy file")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument("--batch", type=parsing.positive, default=1, metavar="N", help="default: 1")
    parser.add_argument("--algorithm", metavar="FILE.py", help="the code of someone else's policy")
    parsing.add_reward_flag(parser)

    parser = commands.add(
        "finetune", "Continue a run online.", finetune, usage=_FINETUNE, epilog=_FINETUNE_HELP
    )
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.formatter_class, parser.takes_settings = argparse.RawDescriptionHelpFormatter, True


def estimate(arguments: argparse.Namespace) -> None:
    from offbench.catalog.load import load_dataset
    from offbench.data.statistics import notes
    from offbench.deploy.estimate.compare import compare
    from offbench.deploy.estimate.sample import SAMPLED_STEPS
    from offbench.evaluation.policy import load_policy
    from offbench.support.progress import show_progress

    policies = {run: load_policy(run, algorithm=arguments.algorithm) for run in arguments.runs}
    dataset = load_dataset(arguments.dataset, **reading_of(arguments))
    limits = {
        p.header.environment.max_episode_steps for p in policies.values() if p.header.environment
    }
    if not arguments.time_limit and len(limits) == 1 and (limit := limits.pop()):
        dataset = dataset.with_time_limit(limit)  # as training read it
    for note in notes(dataset):
        logging.getLogger("offbench").warning("%s: %s", dataset.origin.id, note)
    with show_progress("Estimating", "policies") as on_progress:
        updates, sampled = arguments.steps, arguments.sample or SAMPLED_STEPS
        found = compare(
            policies, dataset, arguments.discount, updates, arguments.seed, on_progress, sampled
        )
    if found.steps < dataset.steps:
        logging.getLogger("offbench").warning(
            "Values were fitted to %s of the log's %s steps, and averaged over %s of its %s "
            "episodes, all drawn at random. --sample reads more.",
            *(f"{n:,}" for n in (found.steps, dataset.steps, found.episodes, dataset.episodes)),
        )
    if arguments.json:
        print(found.model_dump_json(indent=2))
    else:
        _print_comparison(found)


def _print_comparison(found: Comparison) -> None:
    def text(interval: Interval | None) -> str:
        if not interval:
            return "-"
        # Enough digits to show its width, however far from zero it lies.
        widths = abs(interval.value) / (interval.high - interval.low or math.inf)
        digits = len(f"{max(widths, 10):.0f}") + 2
        return "{value:.{0}g} [{low:.{0}g}, {high:.{0}g}]".format(digits, **vars(interval))

    weighted = any(policy.effective_episodes is not None for policy in found.policies)
    extra = ["importance sampling", "doubly robust", "effective episodes"] * weighted
    rows = [["(the logged policy)", "", text(found.logged), *[""] * (len(extra) + 2)]]
    for policy in found.policies:
        sampled = [text(policy.importance_sampling), text(policy.doubly_robust)]
        sampled.append(f"{policy.effective_episodes or 0:.1f}")
        strays = f"{policy.action_distance:.0%}", f"{policy.unsupported:.0%}"
        rows.append([policy.run, policy.verdict, text(policy.value), *sampled * weighted, *strays])
    print_table(["run", "verdict", "value", *extra, "action distance", "unsupported"], rows, left=2)
    span = f"over {found.horizon:,} steps" if found.horizon else f"discounted by {found.discount}"
    print(f"\nValues are returns from the log's starts, {span}.")
    print("Intervals are nominally 95%, and cannot allow for what the log never shows.")
    print("A policy that often acts as the log never did is listed after the others.")
    if weighted:
        print("Reweighting means little with few effective episodes, and gives - with none.")
    for policy in found.policies:
        if policy.reason:
            print(printable(f"Cannot tell for {policy.run}: {policy.reason}."))


def export(arguments: argparse.Namespace) -> None:
    from offbench.deploy.export import export
    from offbench.deploy.rewards import give_reward
    from offbench.evaluation.policy import load_policy
    from offbench.protocol.record import RESULT_FILE, read_record

    if arguments.out.suffix.lower() != ".onnx":
        raise OffbenchError(f"--out must end in .onnx; {arguments.out.name} does not.")
    policy = load_policy(arguments.run, algorithm=arguments.algorithm)
    if arguments.reward:
        give_reward(policy, arguments.reward)
    inputs = export(policy, arguments.out, arguments.batch)
    print(f"Wrote {arguments.out}, which acts as the policy does under onnxruntime. Its inputs:")
    for name, shape in inputs.items():
        print(f"  {name} {list(shape)}")
    run = Path(arguments.run).expanduser()
    # The record of policy-100.safetensors is result-100.json.
    name = RESULT_FILE if run.is_dir() else f"{run.stem.replace('policy', 'result')}.json"
    if (
        name.startswith("result")
        and (result := (run if run.is_dir() else run.parent) / name).is_file()
    ):
        for warning in read_record(result).warnings:
            print(f"warning: {printable(warning)}", file=sys.stderr)


def finetune(arguments: argparse.Namespace) -> int:
    from offbench.online.finetune import finetuning_spec
    from offbench.run.execute import execute
    from offbench.support.progress import show_progress

    spec = finetuning_spec(Path(arguments.run).expanduser(), arguments.settings)
    with show_progress(f"{spec.entry} online") as on_progress:
        run = execute(spec, on_progress)
    curve, outcome = run.record.curve, run.record.online_outcome
    if curve and curve[0].score is not None:
        print(f"It began at a score of {curve[0].score:z.1f}, over 3 episodes.")
    if outcome and outcome.regret is not None:
        print(f"Regret {outcome.regret:.1f}, over {len(outcome.returns)} training episodes.")
    return runs.report(run)
