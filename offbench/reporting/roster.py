"""The built-in algorithms by family, with what each needs and accepts, read from their files."""

from __future__ import annotations

from dataclasses import dataclass

from offbench.agent import Agent
from offbench.code.algorithm_files import Algorithm, find_algorithm
from offbench.contract import settings
from offbench.reporting.evidence import evidence_for
from offbench.reporting.site import methods
from offbench.support import resources


@dataclass(frozen=True)
class Member:
    name: str
    title: str
    needs: tuple[str, ...]  # beyond observations and actions
    accepts: tuple[str, ...]
    passes: tuple[str, ...]  # each with the settings that its preset changes for that check
    evidence: str


def roster() -> dict[str, list[Member]]:
    families: dict[str, list[Member]] = {}
    for algorithm in map(find_algorithm, resources.algorithm_names()):
        method = methods.describe(algorithm.name, algorithm.name, algorithm.source)
        member = _member(algorithm, method.full or method.short)
        families.setdefault(method.family, []).append(member)
    return {family: families[family] for family in methods.families_in_order(set(families))}


def _member(algorithm: Algorithm, title: str) -> Member:
    agent = algorithm.agent_class
    names = settings.setting_names(agent)
    needs = {
        "rewards": not (agent.imitates or agent.takes_demonstrations),
        "demonstrations": agent.takes_demonstrations,
        **dict.fromkeys(agent.needs_extras, True),
        "a goal to act": agent.takes_goals,
        "a reward to act": agent.zero_shot,
        "ordered episodes": agent.in_context,
    }
    accepts = {
        "continuous": "continuous" in agent.action_types,
        "discrete": "discrete" in agent.action_types or bool(agent.discrete_sibling),
        "images": agent.takes_images,
        "durations": "semi_markov" in names,
        "n-step": "n_steps" in names,
    }
    passes = tuple(_claim(agent, check) for check in _true(dict(agent.claims)))
    return Member(
        algorithm.name, title, _true(needs), _true(accepts), passes, evidence_for(algorithm.name)
    )


def _claim(agent: type[Agent], check: str) -> str:
    changes = settings.find_preset(agent, "small").for_check(check)
    given = ", ".join(f"{name} = {value}" for name, value in changes.items())
    return f"{check} ({given})" if given else check


def _true(facts: dict[str, bool]) -> tuple[str, ...]:
    return tuple(name for name, holds in facts.items() if holds)
