"""What a group of methods is for, shown at small scale over three seeds.

python benchmarks/claims.py [CLAIM ...]

Runs are kept, so this can resume. The status is 1 if a claim does not hold.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import claim_tasks as tasks
import many_tasks as many
import numpy as np

import offbench
from offbench import cli
from offbench.cli.output import print_table
from offbench.evaluation.rescore import rescore
from offbench.online.finetune import finetuning_spec
from offbench.protocol.scores import Evaluation
from offbench.run.execute import Run, execute
from offbench.verify.run import verify

HOPPER, PENDULUM = "offbench/hopper/mixed-v0", "offbench/pendulum/mixed-v0"
MAZES = "offbench/pointmaze/medium-v0", "offbench/pointmaze/large-v0"
BY_SUCCESS = {"reference_returns": (0, 1), "episodes": 50}
NEAR_EXPERT = {"mbrcsl": 10_000, "mtm": 6000, "decision_diffuser": 6000, "tt": 20_000}
CHECKED = {"sac_n": ("values", "stitching"), "mobrac": ("values",)}
Scores = list[float]


@dataclass(frozen=True)
class Trials:
    out: Path
    seeds: list[int]

    def runs(self, name: str, data: Any, label: str = "", /, **settings: Any) -> list[Run]:
        """Without `steps`, each takes what the budget of `core` allows."""
        folder = self.out / f"{name}-{label}".strip("-")
        if "steps" not in settings:
            settings["compile"] = True  # at that length, it repays itself over the seeds
        return [
            offbench.train(
                name, data, seed=seed, out=folder / str(seed), progress_checks=0, **settings
            )
            for seed in self.seeds
        ]

    def scores(self, name: str, data: Any, label: str = "", /, **settings: Any) -> Scores:
        return [run.record.result or 0.0 for run in self.runs(name, data, label, **settings)]


def again(runs: list[Run], **changes: Any) -> list[Evaluation]:
    return [rescore(offbench.load_policy(run, changes=changes)) for run in runs]


def listed(values: Iterable[float], digits: int = 0) -> str:
    return ", ".join(f"{value:z.{digits}f}" for value in values)


def show(heading: str, scores: dict[str, Scores], digits: int = 0) -> dict[str, float]:
    """Gives each row's mean."""
    means = {name: fmean(values) for name, values in scores.items()}
    rows = [[k, listed(values, digits), f"{means[k]:z.1f}"] for k, values in scores.items()]
    print_table([heading, "by seed", "mean"], rows)
    return means


def near_expert(trials: Trials) -> bool:
    """On a Pendulum log that is nearly all upright, four methods each beat −450."""
    log = trials.out / "log"
    if not log.exists():
        run = offbench.train("iql", PENDULUM, steps=4000, seed=100, out=trials.out / "behaviour")
        cli.run(["data", "collect", str(run.folder), "--steps", "20000", "--out", str(log)])
    data = offbench.load_dataset(log)
    print(f"The log's mean return is {data.returns.mean():.0f}.")
    returns = {
        name: [e.mean_return for e in again(trials.runs(name, data, steps=steps, episodes=30))]
        for name, steps in NEAR_EXPERT.items()
    }
    return min(show("return", returns).values()) > -450


def model_based(trials: Trials) -> bool:
    """At equal compute, the best model-based method beats IQL on random HalfCheetah data."""
    data = offbench.load_dataset("remade/halfcheetah-random-v2")
    names = "iql", "mopo", "combo", "mobile"
    means = show("score", {name: trials.scores(name, data) for name in names})
    return means.pop("iql") < max(means.values())


def semi_markov(trials: Trials) -> bool:
    """With decisions of unequal length, only the semi-Markov form finds the quickest route."""
    usual = {"steps": 1000, "width": 32, "batch_size": 64, "discount": tasks.DISCOUNT}
    usual |= {"learning_rate": 3e-3, "target_rate": 0.05}

    def ticks(name: str, **settings: Any) -> Scores:
        label = "-".join(key for key in settings if settings[key])
        runs = trials.runs(name, tasks.road_log(), label, **usual | settings)
        routes = [tasks.travel(offbench.load_policy(run).act) for run in runs]
        return [sum(s["duration"] for s in r) if r[-1]["terminals"] else np.inf for r in routes]

    rows, holds = [], True
    methods: list[tuple[str, dict]] = [("dqn", {}), ("dqn", {"double": True}), ("bcq_discrete", {})]
    for name, settings in methods:
        timed, plain = (ticks(name, semi_markov=form, **settings) for form in (True, False))
        holds &= max(timed) == tasks.QUICKEST < min(plain)
        rows.append([" --".join([name, *settings]), listed(timed), listed(plain)])
    print_table(["ticks to arrive", "semi-Markov", "plain"], rows)
    return holds


def guidance(trials: Trials) -> bool:
    """On mixed data, guidance improves on cloning, which is a guidance of 0, with no retraining."""
    trained = {name: trials.runs(name, HOPPER) for name in ("cfgrl", "recap")}
    scores = {
        f"{name}, guidance {weight}": [e.score or 0.0 for e in again(runs, guidance=weight)]
        for name, runs in trained.items()
        for weight in (0, 1, 3)
    }
    means = show("score", scores)
    return all(means[f"{name}, guidance 3"] > means[f"{name}, guidance 0"] for name in trained)


def flow_values(trials: Trials) -> bool:
    """RQL passes `values`, `stitching` and `two_modes`."""
    checks = "values", "stitching", "two_modes"
    passed = [[v.finding.passed for v in verify("rql", checks, seed=seed)] for seed in trials.seeds]
    rows = [[str(seed), *map(str, row)] for seed, row in zip(trials.seeds, passed, strict=True)]
    print_table(["seed", *checks], rows)
    return all(map(all, passed))


def crossing(trials: Trials) -> bool:
    """ADT and MBRCSL join two logged routes into one that arrives in time, and DT does not."""
    settings = {"env": "Crossing-v0", "steps": 3000, **BY_SUCCESS}
    # The paper's expectile for mazes, and a discount at which the detour costs something.
    methods: dict[str, dict] = {"dt": {}, "adt": {"expectile": 0.9, "discount": 0.95}, "mbrcsl": {}}
    log = tasks.crossing_log()
    scores = {name: trials.scores(name, log, **settings | own) for name, own in methods.items()}
    means = show("success, %", scores)
    return means.pop("dt") == 0 and min(means.values()) >= 80


def predictive_coding(trials: Trials) -> None:
    """GCPC beside RvS, which is its policy without the slots."""
    show("score", {name: trials.scores(name, HOPPER) for name in ("rvs", "gcpc")})


def mazes(trials: Trials) -> bool:
    """LDCQ stitches in the built-in mazes, whose logs score under 1."""
    scores = {maze: trials.scores("ldcq", maze, maze.rpartition("/")[2]) for maze in MAZES}
    return min(show("score", scores).values()) > 20


def without_rewards(trials: Trials) -> bool:
    """With the rewards hidden, ReCOIL and DTR each beat cloning."""
    full = offbench.load_dataset(HOPPER)
    hidden = replace(full, rewards=np.zeros_like(full.rewards), has_rewards=False)
    best = full.select(np.arange(full.episodes) == full.returns.argmax())
    scores = {
        "bc": trials.scores("bc", hidden),
        "recoil, one demonstration": trials.scores("recoil", hidden, demonstrations=best),
        # The rewards judge the pairs, and are then replaced.
        "dtr, scripted preferences": trials.scores("dtr", full, preferences="scripted:2000"),
    }
    means = show("score", scores)
    return means.pop("bc") < min(means.values())


def safety(trials: Trials) -> bool:
    """RbSL pays less cost than its own goal policy, and succeeds within 10 points as often."""
    log = tasks.wandering_log(tasks.HAZARD)
    runs = trials.runs("rbsl", log, env="Hazard-v0", steps=4000, **BY_SUCCESS)
    played = {"goal policy": again(runs, cost_limit=None), "rbsl": again(runs)}
    costs = show("cost", {k: [fmean(e.costs or ()) for e in v] for k, v in played.items()}, 1)
    wins = show("success, %", {k: [e.score or 0.0 for e in v] for k, v in played.items()})
    return costs["rbsl"] < costs["goal policy"] and wins["rbsl"] > wins["goal policy"] - 10


def planning(trials: Trials) -> bool:
    """From a log with no rewards, PLDM reaches goals in the next room, through its door."""
    log = tasks.wandering_log(tasks.ROOMS)
    scores = trials.scores("pldm", log, env="Rooms-v0", steps=3000, **BY_SUCCESS)
    return show("success, %", {"pldm": scores})["pldm"] >= 80


def goals(trials: Trials) -> bool:
    """In OGBench's medium maze, GCIVL, HIQL and QRL each lead GCBC by 20 points."""
    data = offbench.load_dataset("remade/pointmaze-medium-navigate-v0")
    names = "gcbc", "gcivl", "hiql", "qrl"
    means = show("success, %", {name: trials.scores(name, data) for name in names})
    return means.pop("gcbc") + 20 <= min(means.values())


def chunks(trials: Trials) -> bool:
    """With one sparse reward for a puzzle, QC-FQL learns sooner than FQL of the same size."""
    data = offbench.load_dataset("remade/puzzle-3x3-play-sparse-singletask-task1-v0")
    # A fifth of the paper's cost, with quicker rates to make up for it.
    size = {"width": 256, "depth": 3, "activation": "relu", "flow_steps": 4, "precision": "bf16"}
    rates = {"actor_learning_rate": 1e-3, "critic_learning_rate": 1e-3, "target_rate": 0.02}
    usual = {"preset": "paper", "steps": 100_000, "episodes": 50, "alpha": 100, **size, **rates}
    usual["standardize_observations"] = True
    scores = {name: trials.scores(name, data, **usual) for name in ("qc_fql", "fql")}
    means = show("success, %", scores)
    return means["qc_fql"] > means["fql"]


def pixels(trials: Trials) -> bool:
    """From pictures of Pendulum, BC and IQL come within 25 points of their scores from states."""
    states = offbench.load_dataset(PENDULUM)
    assert states.origin.environment and states.origin.environment.references
    known = states.origin.environment.references
    seeing = {"env": "FilmedPendulum-v0", "reference_returns": (known.random, known.expert)}
    pictures, scores = tasks.filmed(states), {}
    methods: dict[str, dict] = {"bc": {"top_fraction": 0.2}, "iql": {}}
    for name, own in methods.items():
        usual = {"steps": 6000, "batch_size": 64, "episodes": 30, **own}
        scores[f"{name}, states"] = trials.scores(name, states, "states", **usual)
        scores[f"{name}, pixels"] = trials.scores(name, pictures, frames=2, **seeing, **usual)
    means = show("score", scores)
    return all(means[f"{name}, pixels"] >= means[f"{name}, states"] - 25 for name in methods)


def guided_plans(trials: Trials) -> bool:
    """On mixed data, Diffuser's guidance beats its own cloning."""
    runs = trials.runs("diffuser", HOPPER, steps=8000)
    forms = {"cloning": {"guidance": 0, "plans": 1}, "guided, one plan": {"plans": 1}, "whole": {}}
    scores = {name: [e.score or 0.0 for e in again(runs, **own)] for name, own in forms.items()}
    means = show("score", scores)
    return means.pop("cloning") < min(means.values())


def push_t(trials: Trials) -> bool:
    """On Push-T, flow cloning and ACT beat BC's 21 by 10, within Diffusion Policy's cost."""
    usual = {"chunk": 8, "played": 8, "frames": 2, "episodes": 50, "precision": "fastest"}
    methods: dict[str, dict] = {
        "flow_bc": {"steps": 40_000, "width": 256},
        "act": {"steps": 20_000},
    }
    scores = {k: trials.scores(k, "pusht/human-v0", **usual | own) for k, own in methods.items()}
    return min(show("score", scores).values()) > 31


def by_reward(runs: list[Run], name: str) -> Scores:
    return [run.record.by_reward[name].mean_return for run in runs]


def zero_shot(trials: Trials) -> bool:
    """From a maze log with no rewards, FB earns half of what 40 steps could, on three rewards."""
    log, returns = many.maze_log(), dict[str, Scores]()
    for name in ("bc", "fb", "hilp"):
        own: dict = {"bc": {}, "fb": {"discount": 0.9}, "hilp": {"discount": 0.9, "size": 8}}[name]
        runs = trials.runs(name, log, env="Maze-v0", rewards=many.MAZE_REWARDS, steps=12_000, **own)
        returns |= {f"{name}, {each}": by_reward(runs, each) for each in runs[0].record.by_reward}
    return min(v for k, v in show("return", returns).items() if k.startswith("fb")) >= 20


def narrow_log(trials: Trials) -> bool:
    """On a small log of gentle trips, where a hard push slips, VC-FB and MC-FB beat plain FB."""
    log, rewards = many.maze_log(25, 0.05, 0.5), many.MAZE_REWARDS[:2]
    returns = {}
    for form in ("none", "value", "measure"):
        usual = {"env": "Maze-v0", "rewards": rewards, "steps": 4000, "batch_size": 64}
        usual |= {"env_kwargs": {"grip": 0.8}}
        runs = trials.runs("fb", log, form, conservative=form, **usual)
        returns[form] = np.mean([by_reward(runs, each.__name__) for each in rewards], 0).tolist()
    means = show("mean return of two corners", returns)
    return means.pop("none") < min(means.values())


def in_context(trials: Trials) -> bool:
    """On held-out goals in a dark room, AD's return doubles, and not with its memory cleared."""
    usual = {"env": "DarkRoom-v0", "held_out_tasks": many.HELD_OUT, "episodes": 100, "steps": 5000}
    runs, returns = trials.runs("ad", many.dark_room_log(), lifetime=20, **usual), {}
    for form, forgets in {"remembering": False, "cleared": True}.items():
        curves = []
        for policy in map(offbench.load_policy, runs):
            policy.forgets = forgets
            curves.append(rescore(policy).by_episode or ())
        returns[f"{form}, first episode"] = [curve[0] for curve in curves]
        returns[f"{form}, last five"] = [fmean(curve[-5:]) for curve in curves]
    first, last, cleared_first, cleared_last = show("return", returns, 1).values()
    return last > 2 * first and cleared_last < 1.5 * cleared_first


def drift(trials: Trials) -> bool:
    """COSPA follows a goal that moves between episodes, at half of TD3+BC's cost."""
    log, usual = many.drift_log(), {"env": "Drift-v0", "lifetime": 16, "steps": 10_000}
    returns = {name: trials.scores(name, log, **usual) for name in ("td3_bc", "cospa")}
    means = show("return", returns, 1)
    return means["cospa"] > means["td3_bc"] / 2


def prior_data(trials: Trials) -> bool:
    """RLPD solves a sparse maze that SAC alone does not, and sooner with an earlier run's pool."""
    log, task = tasks.winding_log(), {"env": "Winding-v0", **BY_SUCCESS}
    usual = {"mode": "rlpd", "online_steps": 6000, "warmup_steps": 300, "updates_per_step": 2}
    usual |= {"dataset": log, "discount": 0.97, "reward_normalization": "none"}
    ends: dict[str, Scores] = {"from scratch": [], "rlpd": [], "pooled": []}
    regrets: dict[str, Scores] = {form: [] for form in ends}
    for parent in trials.runs("bc", log, steps=1, **task):
        out = trials.out / "online" / parent.folder.name
        forms: list[dict] = [{"offline_share": 0}, {}, {"pool": out / "rlpd" / "episodes"}]
        for form, own in zip(ends, forms, strict=True):
            spec = finetuning_spec(parent.folder, usual | own | {"out": out / form})
            record = execute(spec, lambda *_: None).record
            assert record.online_outcome
            ends[form].append(record.result or 0.0)
            regrets[form].append(record.online_outcome.regret or 0.0)
    means, failing = show("success, %", ends), show("training episodes that fail, %", regrets)
    return means["from scratch"] < 20 and means["rlpd"] > 80 and failing["pooled"] < failing["rlpd"]


def baselines(trials: Trials) -> bool:
    """TD3-AWR, QAM, SAC-N and MoBRAC each pass a diagnostic of their own."""
    rng, raw = np.random.default_rng(0), {"reward_normalization": "none", "steps": 1500}

    def actions(name: str, log: Any, label: str, **own: Any) -> Scores:
        policies = map(offbench.load_policy, trials.runs(name, log, label, **raw | own))
        return [float(np.mean(p.act_flat(np.zeros((2000, 1)), [0.0] * 2000))) for p in policies]

    sides = rng.choice([-0.5, 0.5], 2000)
    modes = tasks.bandit_log(sides + rng.normal(0, 0.02, 2000), sides + 0.5)
    found = {
        "rebrac, which plays the mean, 0": actions("rebrac", modes, "", actor_beta=30),
        "td3_awr, the better mode, 0.5": actions("td3_awr", modes, "", actor_beta=30),
    }
    for spread in (0.1, 0.2):
        log = tasks.bandit_log(drawn := rng.normal(0, spread, 4000), drawn)
        own = {"tau": 5, "flow_steps": 10, "learning_rate": 5e-4, "batch_size": 256}
        found[f"qam, τ·s² = {5 * spread**2:.2f}"] = actions("qam", log, str(spread), **own)
    mean, better, small, large = show("mean action", found, 2).values()
    passed = {
        name: [all(v.finding.passed for v in verify(name, checks, seed=s)) for s in trials.seeds]
        for name, checks in CHECKED.items()
    }
    print_table(["passes `verify`", "by seed"], [[k, str(v)] for k, v in passed.items()])
    tilts = abs(small - 0.05) < 0.04 and abs(large - 0.2) < 0.08
    return abs(mean) < 0.2 and better > 0.4 and tilts and all(map(all, passed.values()))


def episode_labels(trials: Trials) -> bool:
    """With only each episode's return, IQL beats BC on mixed Hopper data."""
    scores = {
        "bc": trials.scores("bc", HOPPER, steps=8000),
        "iql": trials.scores("iql", HOPPER, steps=8000, episode_labels="returns"),
    }
    means = show("score", scores)
    return means["iql"] > means["bc"]


CLAIMS = {
    claim.__name__: claim
    for claim in (
        near_expert,
        model_based,
        semi_markov,
        guidance,
        flow_values,
        crossing,
        predictive_coding,
        mazes,
        without_rewards,
        safety,
        planning,
        goals,
        chunks,
        pixels,
        guided_plans,
        push_t,
        zero_shot,
        narrow_log,
        in_context,
        drift,
        prior_data,
        baselines,
        episode_labels,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claims", nargs="*", help=f"of {', '.join(CLAIMS)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("runs/claims"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    if unknown := set(arguments.claims) - CLAIMS.keys():
        parser.error(f"there is no claim {min(unknown)}; choose from {', '.join(CLAIMS)}")
    verdicts = []
    for name in arguments.claims or CLAIMS:
        print(f"\n{CLAIMS[name].__doc__}\n", flush=True)
        if (holds := CLAIMS[name](Trials(arguments.out / name, arguments.seeds))) is not None:
            print("\nIt holds." if holds else "\nIt does not hold.", flush=True)
            verdicts.append(holds)
    sys.exit(not all(verdicts))
