"""Which folder is a run's: one where it has ended, one to go on in, or a new one."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from offbench.code import local_imports, shared
from offbench.contract import settings
from offbench.evaluation.known_code import is_shipped
from offbench.protocol import key
from offbench.protocol.identity import Identity
from offbench.protocol.record import RESULT_FILE, SOURCE_COPY, Record, read_record
from offbench.run import folder, rungs
from offbench.run.checkpoint import CHECKPOINT_FILE
from offbench.run.spec import Spec
from offbench.support.errors import OffbenchError
from offbench.support.files import write_text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    spec: Spec
    folder: Path
    stored: Identity | None = None  # of this same run, if it has begun there
    earlier: Record | None = None  # its latest, or that of a rung which it has gone on from
    ended: bool = False
    news: str | None = None  # why it is not in its usual folder, or what it replaces
    replaces: bool = False

    @property
    def resumes(self) -> bool:
        return self.stored is not None and (self.folder / CHECKPOINT_FILE).exists()

    def identity(self) -> Identity:
        """What the folder is to hold from now on."""
        wanted, stored = self.spec.identity(), self.stored
        if not (stored and self.resumes):
            return wanted
        kept = {"mode", "earlier_devices", "earlier_source_hashes", "extended_from"}
        wanted = wanted.replace(**{name: getattr(stored, name) for name in kept})
        wanted = wanted.replace(compile=stored.compile)
        if wanted.steps > stored.steps:
            wanted = wanted.replace(extended_from=(*stored.extended_from, stored.steps))
        if (stored.device, stored.precision) != (wanted.device, wanted.precision):
            left = (*stored.earlier_devices, f"{stored.device} in {stored.precision}")
            wanted = wanted.replace(mode=None, earlier_devices=left)
        return wanted


def find(spec: Spec, held: Path | None = None) -> Claim:
    """It only looks. `held` is a folder whose lock the caller has."""
    options, others = spec.options, dict[Path, list[str]]()
    for place in [spec.home] if spec.named else folder.beside(spec.home):
        stored = folder.read_identity(place, locked_by_us=place == held)
        if stored is None:
            continue
        found, others[place] = _compared(spec, place, stored)
        if not others[place]:
            again = options.overwrite and found.ended and not spec.suite
            return Claim(spec, place, replaces=True) if again else found
    if not others:
        if options.extend:
            raise OffbenchError(f"There is no run in {spec.home} to extend. Name it with --out.")
        return Claim(spec, spec.home)
    nearest = min(reversed(others), key=lambda place: len(others[place]))
    news = f"{nearest} holds another run: {key.in_words(others[nearest])}."
    if len(others[nearest]) == 1 and not spec.suite and _could_extend(spec, nearest):
        news += " Add --extend to lengthen it."
    if options.overwrite:
        return Claim(spec, nearest, news=f"{news} It is replaced.", replaces=True)
    if spec.named or options.extend:
        raise OffbenchError(f"{news} Nothing was changed. Choose another --out, or --overwrite it.")
    free = folder.first_free(spec.home, others)
    return Claim(spec, free, news=f"{news} This one goes in {free}.")


@contextmanager
def claimed(spec: Spec) -> Iterator[Claim]:
    """Locks the run's folder. Another run may take a free one first, so it looks again."""
    with ExitStack() as stack:
        place = find(spec).folder
        while True:
            try:
                stack.enter_context(folder.locked(place))
                claim = find(spec, held=place)
            except folder.Busy:
                if (claim := find(spec)).folder == place:
                    raise
            if claim.folder == place:
                break
            stack.close()
            place = claim.folder
        if claim.news:
            log.info(claim.news)
        if claim.replaces:
            folder.clear(place)
        yield claim


def write_claim(claim: Claim, identity: Identity) -> None:
    """With a copy of all the code that no release holds."""
    if identity == folder.read_identity(claim.folder):
        return
    folder.write_identity(claim.folder, identity)
    code, copy = claim.spec.algorithm, claim.folder / SOURCE_COPY
    if code.path and not is_shipped(identity.algorithm):
        local_imports.write_copies(copy, code.source, code.helpers)
    for name in filter(shared.is_shared, key.unvouched(identity.algorithm)):
        if name != shared.name_of(code.name) or not code.built_in:
            write_text(claim.folder / folder.EDITED / name, shared.AS_IMPORTED[name].decode())


def _compared(spec: Spec, place: Path, stored: Identity) -> tuple[Claim, list[str]]:
    result, stop = place / RESULT_FILE, spec.options.stop_at
    earlier = read_record(result) if result.exists() else rungs.passed(place, stop)
    ended = bool(earlier and (earlier.status != "stopped" or (stop and earlier.updates >= stop)))
    spec = spec if ended else _as_it_began(spec, stored)
    wanted = spec.identity(like=stored)
    extends = spec.options.extend and wanted.steps > stored.steps
    there = stored.replace(config=settings.defaults(type(spec.config)) | stored.config)
    if extends:
        there = there.replace(steps=wanted.steps, base=there.base if spec.takes_updates else None)
        there, ended = there.replace(base=there.base or wanted.base), False
    if ended and earlier and wanted.recipe and earlier.dataset.recipe == wanted.recipe:
        there = there.replace(dataset_hash=wanted.dataset_hash)  # another processor's draw of it
    # A run may go on elsewhere, and a suite's table takes its runs from any machine.
    left_open = ["device", "compile"] if spec.suite or not ended else []
    if not ended:
        left_open += ["the environment's references"] + ["precision"] * (
            stored.device != wanted.device
        )
    found = key.differences(there.key, wanted.key | dict.fromkeys(left_open, key.ANY))
    if extends and not found:
        _require_extendable(place, earlier)
    return Claim(spec, place, stored, earlier, ended), found


def _as_it_began(spec: Spec, stored: Identity) -> Spec:
    """What a preset sets for the data may have changed in a release. A run keeps its own."""
    begun = {
        name: stored.config[name]
        for name in (spec.data_settings.keys() & stored.config.keys()) - {*stored.chosen}
    }
    if begun.items() <= spec.data_settings.items():
        return spec
    config = settings.build_config(type(spec.config), settings.as_dict(spec.config) | begun)
    return replace(spec, config=config, data_settings=spec.data_settings | begun)


def _could_extend(spec: Spec, place: Path) -> bool:
    earlier = read_record(place / RESULT_FILE) if (place / RESULT_FILE).exists() else None
    return bool(earlier and earlier.status == "finished" and earlier.updates < spec.steps)


def _require_extendable(place: Path, earlier: Record | None) -> None:
    if earlier is None or earlier.status != "finished":
        raise OffbenchError(f"{place} has not finished, so it cannot be extended.")
    if not (place / CHECKPOINT_FILE).exists():
        raise OffbenchError(f"{place} has no {CHECKPOINT_FILE} to be extended from.")
