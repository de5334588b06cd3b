"""Each algorithm is held to its claims, and each check can fail."""

import os
from dataclasses import dataclass, replace

import pytest
import torch
from support import AGENTS, slow_except

import offbench
from offbench.agent import RewardConfig
from offbench.code.algorithm_files import find_algorithm
from offbench.nn import Adam, mlp
from offbench.support import resources
from offbench.verify import abilities, contract, tasks
from offbench.verify.run import verify

NAMES = resources.algorithm_names()
QUICK = ("bc", "td3_bc", "rvs", "cql_discrete")
slow = pytest.mark.slow
# These pass at full size too, in several times as long.
LIGHT = {"width": 48, "batch_size": 64}
LIGHTER = {
    **dict.fromkeys(["ifql", "qc_fql"], LIGHT | {"flow_steps": 5}),
    **dict.fromkeys(["qc", "dqn", "bcq_discrete", "recoil", "rql"], LIGHT),
    **dict.fromkeys(["cfgrl", "recap"], LIGHT | {"batch_size": 128}),
    **dict.fromkeys(["combo", "mobile"], LIGHT | {"model_width": 32, "rollouts": 200}),
    "mopo": {"width": 48, "rollouts": 200},  # a smaller model's noise would be its whole penalty
    "ldcq": LIGHT | {"prior_width": 24, "stored": 256},
    "mbrcsl": LIGHT | {"model_width": 32, "clone_width": 24},
    "gcpc": {"batch_size": 64, "actor_width": 48, "steps": 1000},
    "dtr": {"width": 32, "batch_size": 32, "steps": 1000},
}


def broken(verdicts):
    return {verdict.check: verdict.finding.evidence for verdict in verdicts if verdict.broken}


@pytest.mark.parametrize("name", slow_except(NAMES, *QUICK))
def test_an_algorithm_does_what_it_claims(name):
    claims = find_algorithm(name).agent_class.claims
    brief = {"steps": 300, "batch_size": 64} if "goals" in claims else LIGHTER.get(name, {})
    assert claims and broken(verify(name, [*contract.CHECKS, *claims], **brief)) == {}


@slow
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("iql", {"discrete": True}),
        ("dt", {"discrete": True}),
        ("edac", {"eta": 0}),
        ("xql", {"value_loss": "chi_square"}),
        ("xql", {"value_loss": "total_variation"}),
        ("diffusion_policy", {"network": "unet", "width": 16, "batch_size": 64}),
        ("decision_diffuser", {"network": "unet", "width": 16, "depth": 1, "plan_changes": False}),
    ],
    ids=str,
)
def test_so_do_its_variants(name, keywords):
    assert broken(verify(name, list(find_algorithm(name).agent_class.claims), **keywords)) == {}


@dataclass(frozen=True)
class Config(RewardConfig):
    fault: str = ""
    sound_steps: int = 0  # before the fault shows
    discount: float = 0.9
    target_return: float = 0.0  # which it ignores


class Hidden:
    count = 0


class Faulty(offbench.Agent):
    """Learns state values by TD, and clones."""

    config: Config
    claims = {"values": True}

    def __init__(self, config, info):
        super().__init__(config, info)
        self.network = mlp(info.observation_size, 2, 16, 1)
        self.optimizer = Adam(self.network.parameters(), 0.03)
        self.hidden, self.loose = Hidden(), torch.zeros(())

    def phase(self, step):
        return step >= self.config.sound_steps

    def update(self, batch, phase):
        fault, ended = self.config.fault if phase else "", batch.terminals
        ended = {"stops at time limits": 1, "never stops": 0}.get(fault, ended)
        next_value = self.network(batch.next_observations)[:, 0].detach()
        target = batch.rewards + self.config.discount * (1 - ended) * next_value
        value, action = self.network(batch.observations).T
        loss = ((value - target).square() + (action - batch.actions[:, 0]).square()).mean()
        if fault == "unseeded":
            loss = loss + value.mean() * int.from_bytes(os.urandom(2))
        elif fault == "hidden counter":
            self.hidden.count += 1
            loss = loss * self.hidden.count
        elif fault == "loose tensor":
            self.loose += 0.01
        elif fault == "item":
            loss = loss / loss.item()
        self.optimizer.minimize(loss)
        return {"loss": loss}

    def act(self, step, memory):
        actions = self.network(step.observations)[:, 1:] + self.loose
        return actions if self.config.fault == "unbounded" else actions.tanh()

    def q_value(self, observations, actions):
        return self.network(observations)[:, 0]


def test_a_sound_agent_passes_only_what_it_can_do():
    passed = {verdict.check for verdict in verify(Faulty, steps=400) if verdict.finding.passed}
    assert passed == {*contract.CHECKS, "values"}
    assert set(abilities.CHECKS) - passed == {"stitching", "conditioning", "two_modes", "goals"}


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("unseeded", "seeding"),
        ("hidden counter", "resume"),
        ("loose tensor", "reload"),
        ("item", "compiling"),
        ("unbounded", "bounds"),
        ("stops at time limits", "values"),
        ("never stops", "values"),
    ],
)
def test_each_fault_is_caught_by_its_check(fault, check):
    assert list(broken(verify(Faulty, [check], steps=400, fault=fault))) == [check]


@pytest.mark.parametrize(
    ("fault", "check"),
    [("unseeded", "seeding"), ("hidden counter", "resume"), ("item", "compiling")],
)
def test_a_fault_is_caught_in_a_phase_that_begins_late(fault, check):
    assert list(broken(verify(Faulty, [check], fault=fault, sound_steps=5000))) == [check]


class FaultyChunks(Faulty):
    """The same, by backups of five steps."""

    def sample(self, data):
        fault, discount = self.config.fault, self.config.discount
        batch = data.chunks(self.config.batch_size, 5, discount)
        if fault == "undiscounted sum":
            batch = data.chunks(self.config.batch_size, 5, 1.0)
            return replace(batch, discounts=batch.discounts * discount**5)
        wrong = {
            "one step's discount": discount * (batch.discounts > 0),
            "never stops": batch.discounts.clamp(min=discount**5),
            "stops at time limits": 0 * batch.discounts,
        }
        return replace(batch, discounts=wrong.get(fault, batch.discounts))

    def update(self, batch, phase):
        next_value = self.network(batch.next_observations)[:, 0].detach()
        errors = (
            self.network(batch.observations)[:, 0] - batch.rewards - batch.discounts * next_value
        )
        loss = (batch.complete * errors.square()).mean()
        self.optimizer.minimize(loss)
        return {"loss": loss}


@pytest.mark.parametrize(
    "fault", ["", "undiscounted sum", "one step's discount", "never stops", "stops at time limits"]
)
def test_a_chunked_critic_is_judged_on_episodes_of_its_own_length(fault):
    (verdict,) = verify(FaultyChunks, ["values"], steps=400, fault=fault)
    assert verdict.finding.passed == (not fault)
    # 2 (1 + γ + ... + γ⁴) for a stretch, where γ⁵ is a half
    assert "the truth is 13.5, 11.6, 7.7, 7.7, 11.6, for backups of 5" in verdict.finding.evidence


@pytest.mark.parametrize("discrete", [False, True])
def test_no_logged_episode_takes_the_best_route(discrete):
    data = tasks.STITCHING.dataset(discrete)
    from_home = data.observations[data.starts, tasks.HOME] == 1
    assert set(data.returns[from_home]) == {0, 4} and set(data.returns[~from_home]) == {10}


def test_the_command_takes_a_users_file_and_says_what_is_wrong(offbench_cli):
    words = "verify", AGENTS / "stock_torch.py", "--only", "resume", "compiling", "values"
    lines = offbench_cli(*words, status=1).out.splitlines()
    assert [line.split()[1] for line in lines[:3]] == ["yes", "no", "n/a"]
    assert lines[1].endswith("<- should be yes") and "compiling" in lines[-1]
    assert (
        "Did you mean stitching?" in offbench_cli("verify", "bc", "--only", "stich", status=2).err
    )
    assert (
        "These do: ad, bc, bcq_discrete, cql"
        in offbench_cli("verify", "tt", "--discrete", status=2).err
    )
