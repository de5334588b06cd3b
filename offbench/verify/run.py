"""Running the checks on one algorithm, and holding it to its claims."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from offbench.code.algorithm_files import find_algorithm
from offbench.contract import settings
from offbench.evaluation.policy import NonFiniteAction
from offbench.protocol.suite import find_entry
from offbench.run.options import Options
from offbench.support import devices, randomness
from offbench.support.errors import unknown
from offbench.verify import abilities, contract
from offbench.verify.subject import Finding, Subject

CHECKS = contract.CHECKS | abilities.CHECKS
UPDATES, SEED = 1200, 100
FLAGS = ("steps", "seed", "preset")


@dataclass(frozen=True)
class Verdict:
    check: str
    finding: Finding
    claimed: bool | None  # None where the algorithm says nothing

    @property
    def broken(self) -> bool:
        return self.claimed is not None and self.finding.passed is not self.claimed


def verify(
    source: Any, only: Sequence[str] = (), discrete: bool = False, **keywords: Any
) -> Iterator[Verdict]:
    """Keywords are `steps`, `seed`, `preset` and the fields of the algorithm's config."""
    if isinstance(source, str):
        entry = find_entry(source)
        source, keywords = entry.algorithm, entry.settings | keywords
    algorithm = find_algorithm(source)
    discrete = discrete or "continuous" not in algorithm.agent_class.action_types
    algorithm = algorithm.for_actions("discrete" if discrete else "continuous")
    claims = algorithm.agent_class.claims
    for name in only:
        if name not in CHECKS:
            raise unknown("check", name, CHECKS)
    for name in claims:
        if name not in abilities.CHECKS:
            raise unknown("claim", name, abilities.CHECKS)
    known = [*FLAGS, *settings.setting_names(algorithm.agent_class)]
    settings.require_known(algorithm.name, keywords, known)
    options, _ = Options.split({"steps": UPDATES, "seed": SEED} | keywords)
    subject = Subject(algorithm, keywords, discrete, options.steps or UPDATES, options.seed)

    for name in only or CHECKS:
        if name in abilities.CHECKS and (misfit := abilities.misfit(name, subject)):
            yield Verdict(name, misfit, claims.get(name))
            continue
        with devices.threads(1), randomness.seeded(subject.seed, devices.CPU):
            try:
                finding = CHECKS[name](subject)
            except NonFiniteAction:
                finding = Finding(False, "it diverged: an action was not finite")
        if special := subject.preset.for_check(name):
            changes = ", ".join(f"{key} = {keywords.get(key, special[key])}" for key in special)
            finding = Finding(finding.passed, f"{finding.evidence} (with {changes})")
        yield Verdict(name, finding, True if name in contract.CHECKS else claims.get(name))
