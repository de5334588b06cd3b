"""`offbench train` and `offbench evaluate`."""

from __future__ import annotations

import argparse
import shlex
import statistics
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offbench.cli import parsing
from offbench.support.errors import OffbenchError, nearest
from offbench.support.words import count_of

if TYPE_CHECKING:
    from offbench.code.algorithm_files import Algorithm
    from offbench.evaluation.policy import Policy
    from offbench.protocol.scores import Evaluation
    from offbench.run.execute import Run

DIVERGED = 1
_USAGE = "offbench train ALGORITHM --dataset SOURCE [flags]"


def add_commands(commands: parsing.Commands) -> None:
    summary = "Train one algorithm on one dataset, or resume it."
    parser = commands.add("train", summary, train, add_help=False)
    parser.add_argument("algorithm", nargs="?")
    add_training_flags(parser)

    parser = commands.add("evaluate", "Score a trained run, or an ONNX file.", evaluate)
    parser.add_argument("run", metavar="RUN", help="a run folder, a policy file or FILE.onnx")
    parser.add_argument("--episodes", type=parsing.positive, metavar="N", help="default: the run's")
    parser.add_argument("--seed", type=parsing.seed, metavar="N", help="default: the run's")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="change a hyperparameter of acting, such as guidance or target_return",
    )
    parsing.add_reward_flag(parser)
    parser.add_argument(
        "--forget", action="store_true", help="clear an in-context memory between episodes"
    )
    parser.add_argument("--json", action="store_true", help="print every return, as JSON")
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="record an episode: .gif, .webp or .mp4"
    )
    parsing.add_policy_flags(parser)
    add = parser.add_argument
    add("--env-kwargs", nargs="+", metavar="NAME=VALUE", help="the environment's arguments")
    add("--reference-returns", nargs=2, metavar=("RANDOM", "EXPERT"), help="they score 0 and 100")
    add = parser.add_argument_group("for a policy that was trained elsewhere").add_argument
    add("--dataset", metavar="SOURCE", help="score it as this dataset is scored")
    add("--suite", metavar="SUITE", help="on this suite's episodes, and for its table")
    add("--save-as", metavar="NAME", help="keep a record under this name")
    add("--updates", type=parsing.positive, metavar="N", help="that it took, for the record")
    add("--out", type=Path, metavar="DIR", help="default: runs, or runs/SUITE")
    add("--overwrite", action="store_true", help="replace an earlier record")


def add_training_flags(parser: parsing.Parser) -> None:
    parser.add_argument("-h", "--help", action="store_true")  # which depends on the algorithm
    parser.takes_settings = True


def train(arguments: argparse.Namespace, script: Algorithm | None = None) -> int:
    algorithm, flags = script or arguments.algorithm, arguments.settings
    if arguments.help:
        _print_help(algorithm)
        return 0
    if not algorithm:
        raise OffbenchError(f"Name an algorithm first. Usage: {_USAGE}")
    dataset = flags.pop("dataset", None)
    if not isinstance(dataset, str):
        typos = [f"--{name}" for name in flags if nearest(name, ["dataset"])]
        hint = f"Unknown flag {typos[0]}. Did you mean --dataset? " if typos else ""
        raise OffbenchError(f"{hint}Give one --dataset; `offbench data list` shows some.")

    from offbench.run.execute import train

    return report(train(algorithm, dataset, **flags))


def report(run: Run) -> int:
    record = run.record
    for warning in record.warnings:
        print(f"warning: {warning}")
    if record.status == "diverged":
        print(f"Diverged: {record.divergence}. Try a lower learning rate.")
    elif record.evaluation:
        print(_describe(record.evaluation))
    elif record.by_reward:
        print(*(f"{name}. {_describe(each)}" for name, each in record.by_reward.items()), sep="\n")
    else:
        lacking = "reward (--rewards gives some)" if record.environment else "environment"
        print(f"Trained for {record.updates:,} updates. With no {lacking} there is no score.")
    if record.status == "stopped":
        print(f"Stopped at update {record.updates:,} of {record.planned_updates:,}.")
    if record.evaluation and record.environment and record.environment.comparability:
        comparability = record.environment.comparability
        print(f"Comparability with papers: {comparability.level}. {comparability.reason}")
    print(f"Run folder: {run.folder}")
    return DIVERGED if record.status == "diverged" else 0


def evaluate(arguments: argparse.Namespace) -> None:
    is_onnx = Path(arguments.run).suffix.lower() == ".onnx"
    if is_onnx and (arguments.video or arguments.set or arguments.reward or arguments.forget):
        raise OffbenchError("--video, --set, --reward and --forget need a run, not an ONNX file.")
    elsewhere = is_onnx or arguments.dataset or arguments.suite or arguments.save_as
    evaluation = _by_dataset(arguments, is_onnx) if elsewhere else _as_recorded(arguments)
    print(evaluation.model_dump_json(indent=2) if arguments.json else _describe(evaluation))


def _by_dataset(arguments: argparse.Namespace, is_onnx: bool) -> Evaluation:
    from offbench.sweep.elsewhere import evaluate

    if arguments.video or arguments.reward:
        raise OffbenchError("--video and --reward are for the run's own environment, or --env.")
    names = "episodes suite save_as updates out overwrite env env_kwargs reference_returns"
    keywords = {name: getattr(arguments, name) for name in [*names.split(), "allow_entry_points"]}
    policy = arguments.run if is_onnx else _policy(arguments)
    return evaluate(policy, arguments.dataset, seed=arguments.seed or 0, **keywords)


def _as_recorded(arguments: argparse.Namespace) -> Evaluation:
    from offbench.deploy import video
    from offbench.deploy.rewards import give_reward
    from offbench.envs.choice import Choice
    from offbench.evaluation.rescore import environment_for, final_seeds, rescore

    if arguments.video:
        video.prepare_for_video(arguments.video)
    policy, allowed = _policy(arguments), arguments.allow_entry_points
    reward = give_reward(policy, arguments.reward) if arguments.reward else None
    choice = Choice.of(arguments.env, arguments.env_kwargs, arguments.reference_returns)
    if arguments.video:
        environment = environment_for(policy, choice, allowed)
        (first,) = final_seeds(policy, environment, arguments.seed, 1)
        total = video.record_video(policy, environment, first, arguments.video, allowed)
        print(f"Wrote {arguments.video}: an episode with a return of {total:.1f}.", file=sys.stderr)
    return rescore(policy, choice, arguments.episodes, arguments.seed, allowed, reward)


def _policy(arguments: argparse.Namespace) -> Policy:
    from offbench.evaluation.policy import load_policy

    changes = {k.replace("-", "_"): v for k, v in parsing.pairs("--set", arguments.set).items()}
    policy = load_policy(
        arguments.run, algorithm=arguments.algorithm, device=arguments.device, changes=changes
    )
    policy.forgets = arguments.forget
    return policy


def _describe(evaluation: Evaluation) -> str:
    returns = evaluation.returns
    score = "No score (no reference returns)"
    if evaluation.score is not None:
        score = f"Score {evaluation.score:z.1f}" + "% success" * bool(evaluation.successes)
    spread = f" ± {statistics.stdev(returns):.1f}" if len(returns) > 1 else ""
    cost = f" and cost {statistics.fmean(evaluation.costs):.1f}" if evaluation.costs else ""
    mean = evaluation.mean_return
    said = f"{score}: return {mean:.1f}{spread}{cost} over "
    if not (curve := evaluation.by_episode):
        return f"{said}{count_of(len(returns), 'episode')}."
    course = " ".join(f"{value:.3g}" for value in curve)
    return f"{said}the later half of {len(returns)} lifetimes.\nBy episode: {course}"


def _print_help(source: Any) -> None:
    from offbench.protocol.suite import find_entry, named_entries
    from offbench.run.options import Options

    print(f"usage: {_USAGE}\n")
    print(f"ALGORITHM is one of {', '.join(sorted(named_entries()))}, or a .py file.\n")
    _print_flag("dataset", "an id from `offbench data list`, a Minari id, or a path", None)
    for name, field in Options.model_fields.items():
        _print_flag(name, field.description or "", field.default or None)
    print("\nFor a file, the flags of `offbench data import` say how to read it.")
    if source is None:
        print("Put --help after an algorithm to see its settings too.")
        return

    from offbench.code.algorithm_files import find_algorithm
    from offbench.contract import settings
    from offbench.run.provenance import as_flags

    algorithm = find_algorithm(find_entry(source).algorithm if isinstance(source, str) else source)
    agent_class = algorithm.agent_class
    presets = {n: settings.find_preset(agent_class, n) for n in agent_class.presets or ["small"]}
    comments = settings.field_comments(settings.config_class(agent_class))
    print(f"\nSettings of {algorithm.name}:")
    for name in settings.setting_names(agent_class):
        values = (f"{label} {getattr(preset.config, name)}" for label, preset in presets.items())
        _print_flag(name, comments.get(name, ""), ", ".join(values))
    print("\nWhat the presets change for some data, unless you give the flag:")
    for label, preset in presets.items():
        tables = {**preset.domains, **preset.tasks, **preset.datasets}
        tables |= {f"images of {key}": changes for key, changes in preset.images.items()}
        bare_log = {"unknown domain": preset.for_data("unknown")}
        for key, changes in (tables | bare_log).items():
            if changes and key != "unknown":
                print(f"  {f'{label}, {key}':<27} {shlex.join(as_flags(changes))}")


def _print_flag(name: str, description: str, default: object) -> None:
    flag = f"--{name.replace('_', '-')}"
    print(f"  {flag:<28}{description}{f' [{default}]' if default else ''}")
