"""Presets and settings: each is checked, each reaches the agent, and each does something."""

import dataclasses
import math
import typing

import numpy as np
import pytest
import torch
from films import SEEING, film
from support import AGENTS, build, discrete_only, log_for, random_rows, trained

import offbench
from offbench import OffbenchError
from offbench.agent import Preset
from offbench.code.algorithm_files import find_algorithm
from offbench.contract import settings
from offbench.run import presets
from offbench.run.graph.eager import draw_batch
from offbench.run.resolving import make_spec
from offbench.support import resources

NAMES = resources.algorithm_names()
# Values under which every other setting applies within a few updates.
BASE = {
    "batch_size": 16,
    "width": 8,
    "target_period": 2,
    "max_weight": 1.0,
    "max_grad_norm": 0.05,
    "warmup_steps": 2,
    "reward_normalization": "none",
    "huber_threshold": 0.5,
    "weight_decay": 0.1,
    "model_width": 8,
    "rollouts": 8,
    "rollout_length": 2,
    "rollout_period": 2,
    "kept": 4,
    "stored": 8,
    "store_period": 2,
    "rounds_kept": 1,
    "lookahead": 3,
}
# Updates in which each stage gets a few.
STAGED = {"mopo": 10, "combo": 10, "mobile": 10, "adt": 10, "ldcq": 12, "mbrcsl": 30, "gcpc": 15}
STAGED |= {"mobrac": 10, "cospa": 12}
OTHER_VALUES = {
    "target_gap": 1.0,
    "min_gap": 100.0,
    "target_return": 50.0,
    "return_scale": 3.0,
    "threshold": 1.0,
    "max_exponent": 0.001,
    "average_rate": 0.9,
    "action_cutoff": 0.99,
    "width": 16,
    "embedding": 8,
    "subgoal_steps": 1,
    "elites": 2,
    "real_share": 0.25,
    "target_floor": 5.0,
    "cost_limit": -9.0,
    "tolerance": 3.0,
    "min_log_std": 0.5,
    "log_std_offset": -1.0,
    "first_bound": 0.01,
    "max_entropy_weight": 0.1,
    "ensembling": 0.1,
    "temperature": 0.01,
}
BY_QUANTILES = ("tt", "decision_diffuser")  # which no shift or scale of an observation changes
FOR_IMAGES = {"crop": 1.0, "encoder": "impala", "encoder_size": 5}
# Settings that apply only beside another.
NEEDS = {"optimism": {"value_loss": "total_variation"}, "history": {"context": 3}}
NEEDS |= {"awr_beta": {"extraction": "awr"}, "double": {"learning_rate": 0.1}}
NEEDS |= {"budget": {"conservative": "value"}}
NEEDS |= {"raise_target": {"learning_rate": 1.0}}  # so that it expects wild returns


def config_fields(name):
    return settings.setting_names(find_algorithm(name).agent_class)


def outcome(name, changes):
    steps = STAGED.get(name, 6)
    log = random_rows(discrete=True) if name == "ad" else log_for(name)  # for its `temperature`
    policy, data = build(name, log | {"duration": np.full(60, 2.0)}, steps, **changes)
    agent = policy.agent
    for phase in map(agent.phase, range(steps)):
        agent.update(draw_batch(agent, data, phase), phase)
    goal = [1, 2, 3] if agent.takes_goals else None
    actions = [policy.eval().act([0.1 * step, 0.2, 0.3], goal=goal) for step in range(3)]
    trained = torch.cat([parameter.detach().flatten() for parameter in agent.parameters()])
    return agent.config, [*np.ravel(actions).tolist(), *trained.tolist()]


@pytest.mark.parametrize("name", NAMES)
def test_every_setting_changes_the_weights_or_the_actions(name):
    base = {key: value for key, value in BASE.items() if key in config_fields(name)}
    config, expected = outcome(name, base)
    assert outcome(name, base)[1] == expected
    for field, value in dataclasses.asdict(config).items():
        if field in FOR_IMAGES or (field == "standardize_observations" and name in BY_QUANTILES):
            continue
        if isinstance(value, str):
            choices = typing.get_args(typing.get_type_hints(type(config))[field])
            other = next(choice for choice in choices if choice != value)
        elif field == "heads":
            other = 2 if value == 4 else 4
        elif field in OTHER_VALUES:
            other = OTHER_VALUES[field]
        elif isinstance(value, bool):
            other = not value
        else:
            other = value + 1 if isinstance(value, int) else value / 2 or 0.25
        beside = base | NEEDS.get(field, {})
        unchanged = outcome(name, beside)[1] if field in NEEDS else expected
        assert outcome(name, beside | {field: other})[1] != unchanged, field


@pytest.mark.parametrize("name", SEEING)
def test_every_setting_for_images_changes_the_weights(name):
    log = film(discrete=discrete_only(name))

    def weights(**changes):
        agent = trained(name, log, 2, batch_size=4, width=8, **changes).agent
        return torch.cat([parameter.detach().flatten() for parameter in agent.parameters()])

    usual = {"crop": 1e-9}  # it draws the same random numbers as a crop, and shifts nothing
    expected = weights(**usual)
    assert torch.equal(weights(**usual), expected)
    for field, other in FOR_IMAGES.items():
        assert not torch.equal(weights(**usual | {field: other}), expected), field


@pytest.mark.parametrize("name", NAMES)
def test_presets_are_valid_in_every_domain_and_fields_are_documented(name):
    agent_class = find_algorithm(name).agent_class
    assert set(agent_class.presets) == {"paper", "small"}
    for label, preset in agent_class.presets.items():
        assert preset.domains.keys() <= {*presets.DOMAINS}
        tables = preset.domains, preset.tasks, preset.datasets, preset.modes, preset.checks
        for changes in (changes for table in tables for changes in table.values()):
            config, steps = settings.resolve(preset, changes, {})
            assert {**vars(config), "steps": steps}.items() >= changes.items()
        make_spec(name, log_for(name), {"preset": label, "steps": 1})  # refuses an unknown key
    assert 1 < math.prod(map(len, agent_class.search_space.values())) <= 4
    for field, values in agent_class.search_space.items():
        for value in values:
            settings.resolve(agent_class.presets["small"], {}, {field: value})
    comments = settings.field_comments(settings.config_class(agent_class))
    assert [field for field in config_fields(name) if not comments.get(field)] == []


def test_domain_then_task_then_dataset_then_the_user():
    preset = find_algorithm("diffusion_ql").agent_class.presets["paper"]
    config, steps = settings.resolve(
        preset, preset.for_data("adroit", "pen", "pen-cloned-v1"), {"width": "32"}
    )
    assert (config.eta, config.actor_learning_rate, config.width, steps) == (0.1, 3e-5, 32, 10**6)


def with_preset(**tables):
    bc = find_algorithm("bc").agent_class
    return type("Mine", (bc,), {"presets": {"small": Preset(bc.presets["small"].config, **tables)}})


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"domains": {"locomotoin": {}}}, "Unknown domain 'locomotoin'. Did you mean locomotion"),
        ({"domains": {"hopper-medum-v2": {}}}, "Unknown domain 'hopper-medum-v2'"),
        ({"tasks": {"maze": {}}}, "Unknown task 'maze'. Did you mean maze2d"),
        ({"datasets": {"offbench/hopper/mix-v0": {}}}, "Did you mean offbench/hopper/mixed-v0"),
        ({"modes": {"warmstart": {}}}, "Unknown mode 'warmstart'"),
        ({"checks": {"two-modes": {}}}, "Unknown check 'two-modes'"),
    ],
)
def test_a_presets_key_that_matches_nothing_is_refused(tables, message):
    with pytest.raises(OffbenchError, match=message):
        make_spec(with_preset(**tables), random_rows(), {"steps": 1})


def test_a_key_in_the_wrong_table_is_sent_to_the_right_one():
    for key, table in [("hopper", "tasks"), ("hopper-medium-v2", "datasets"), ("mixed", "modes")]:
        with pytest.raises(OffbenchError, match=f"Move it to `{table}`"):
            make_spec(with_preset(domains={key: {"width": 7}}), random_rows(), {"steps": 1})


@pytest.mark.parametrize("name", [n for n in NAMES if "reward_scale" in config_fields(n)] + ["dt"])
@pytest.mark.parametrize("preset", ["small", "paper"])
def test_a_bare_log_trains_alike_whatever_the_scale_of_its_rewards(name, preset):
    def losses(scale):
        rows = log_for(name)
        rows["rewards"] *= scale
        policy, data = build(name, rows, 1000, preset=preset, width=8, batch_size=8)
        phase = policy.agent.phase(0)
        metrics = policy.agent.update(draw_batch(policy.agent, data, phase), phase)
        return [loss.item() for loss in metrics.values()]

    assert losses(2.0**-12) == pytest.approx(losses(2.0**12), rel=1e-4)


def test_a_bare_logs_rewards_of_one_stay_one_and_the_run_says_what_it_set(caplog):
    rows = random_rows() | {"rewards": np.resize([1.0, -1.0, -1.0], 60)}
    with caplog.at_level("INFO", "offbench"):
        recipe = offbench.train("iql", rows, steps=1).record.reward_recipe
    assert (recipe.scale, recipe.shift) == (pytest.approx(1), 0)
    assert "(domain: unknown), the preset sets --reward-normalization rms" in caplog.text
    shifted = make_spec("iql", random_rows(), {"steps": 1, "reward_shift": -1}).config
    assert shifted.reward_normalization == "none"


@pytest.mark.parametrize("name", NAMES)
def test_planning_a_paper_preset_builds_no_agent(name, monkeypatch):
    monkeypatch.setattr(find_algorithm(name).agent_class, "__init__", None)
    assert make_spec(name, log_for(name), {"preset": "paper"}).cost.steps >= 20_000


@pytest.mark.parametrize(
    ("algorithm", "keywords", "message"),
    [
        ("iql", {"expectile": 1.5}, "--expectile cannot be 1.5"),
        ("iql", {"batch_size": "many"}, "--batch-size cannot be 'many'"),
        ("iql", {"reward_shift": "nan"}, "must be finite"),
        ("iql", {"width": True}, "--width needs a value"),
        ("iql", {"steps": True}, "--steps needs a value"),
        ("iql", {"steps": 0}, "--steps cannot be 0"),
        ("iql", {"seed": -1}, "--seed cannot be -1"),
        ("dt", {"heads": 3}, "width must be a multiple of heads"),
        ("cql", {"target_period": 5}, "Unknown flag --target-period for cql"),
    ],
)
def test_bad_settings_are_refused(algorithm, keywords, message):
    with pytest.raises(OffbenchError, match=message):
        offbench.train(algorithm, random_rows(), **keywords)


@pytest.mark.parametrize(("text", "sizes"), [("4", [4]), ("4,5", [4, 5]), (["4", "5"], [4, 5])])
def test_a_tuple_setting_can_be_typed(text, sizes):
    spec = make_spec(AGENTS / "stock_torch.py", random_rows(), {"sizes": text})
    assert spec.settings == {"sizes": sizes}
