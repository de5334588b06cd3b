"""A log's action columns: their type, and their bounds or categories."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass

import numpy as np

from offbench.contract.spaces import ActionSpace
from offbench.data.actions import MOST_GUESSED_ACTIONS
from offbench.logs.action_types import STORED_AS_FLOATS, box, is_integer
from offbench.logs.options import ReadOptions
from offbench.logs.tables.cells import Cells
from offbench.support.errors import OffbenchError


@dataclass(frozen=True)
class Actions:
    values: np.ndarray  # (rows, size) floats, or (rows,) integers or labels
    absent: np.ndarray  # rows with no action at all
    space: ActionSpace
    note: str | None = None  # how the type was decided, if no flag decided it


def read_actions(cells: Cells, columns: list[str], options: ReadOptions) -> Actions:
    discrete, continuous = options.discrete, options.continuous
    column = columns[0]
    if len(columns) == 1 and not continuous and _holds_labels(cells, column, options):
        return _labels(cells, column, options)

    block = cells.block(columns)
    values, names, absent = block.values, block.names, np.isnan(block.values).all(axis=1)
    cells.require(block, ~absent)
    whole = (values == np.round(values)) | absent[:, None]
    if discrete and len(names) > 1:
        return Actions(values, absent, ActionSpace(values=()))  # the builder joins or decodes them
    if discrete:
        cells.refuse(~whole[:, 0], column, "is not a whole number, as a discrete action must be")
        return _integers(cells, column, absent, options, None)
    if continuous or len(names) > 1 or not whole.all():
        return Actions(values, absent, _box(names, options))
    # pandas turns an integer column into floats as soon as one cell is empty.
    if not (_typed_as_integers(cells, column) or absent.any()):
        return Actions(values, absent, _box(names, options), STORED_AS_FLOATS)
    if len(np.unique(values[~absent])) > MOST_GUESSED_ACTIONS:
        note = "The actions are whole numbers with many values, so they were read as continuous."
        return Actions(values, absent, _box(names, options), note)
    note = (
        "The actions are whole numbers, so they were read as discrete. --action-type continuous "
        "overrides that."
    )
    return _integers(cells, column, absent, options, note)


def _holds_labels(cells: Cells, column: str, options: ReadOptions) -> bool:
    """Mostly words. A few words among numbers are bad cells, not categories."""
    if not cells.is_text(column) or cells.holds_lists(column):
        return False
    if options.categories is not None:
        return not all(map(is_integer, options.categories))
    if cells.is_plain(column):
        return False
    text = cells.text(column)
    return bool(text[text != ""].str.match(r"[+\-−]?[\d.,]+([eE][+-]?\d+)?$").mean() < 0.5)


def _labels(cells: Cells, column: str, options: ReadOptions) -> Actions:
    text = cells.text(column)
    absent = (text == "").to_numpy(bool)
    spellings = options.categories or text[~absent].value_counts().index
    # Spellings that differ only in case, or in how accents are stored, take the commonest.
    canonical = {_fold(str(label)): str(label) for label in reversed(spellings)}
    if options.categories is None and len(canonical) > MOST_GUESSED_ACTIONS:
        cells.refuse(~absent, column, "is not a number")
    labels = text.map({label: canonical.get(_fold(label)) for label in text.unique()})
    cells.refuse(labels.isna().to_numpy() & ~absent, column, "is not one of --categories")
    values = list(canonical.values())[::-1] if options.categories else sorted(canonical.values())
    space = ActionSpace(values=tuple(values), declared=bool(options.categories), columns=(column,))
    return Actions(labels.fillna("").to_numpy(str), absent, space)


def _fold(label: str) -> str:
    return unicodedata.normalize("NFC", label).casefold()


def _integers(
    cells: Cells, column: str, absent: np.ndarray, options: ReadOptions, note: str | None
) -> Actions:
    integers = np.nan_to_num(cells.numbers(column)[:, 0]).astype(np.int64)
    if options.categories and not all(map(is_integer, options.categories)):
        raise OffbenchError(f"The column {column!r} holds numbers, and --categories holds words.")
    known = sorted({int(value) for value in options.categories or np.unique(integers[~absent])})
    cells.refuse(~np.isin(integers, known) & ~absent, column, "is not one of --categories")
    space = ActionSpace(values=tuple(known), declared=bool(options.categories), columns=(column,))
    return Actions(integers, absent, space, note)


def _box(names: list[str], options: ReadOptions) -> ActionSpace:
    return box((len(names),), options).replace(columns=tuple(names))


def _typed_as_integers(cells: Cells, column: str) -> bool:
    if cells.is_text(column):
        whole = r"[+\-−]?\d*|(np\.u?int\d+|tensor|array)\(\[?-?\d+\]?\)"
        return bool(cells.text(column).str.fullmatch(whole).all())
    return cells.sheet.cells[column].dtype.kind in "iub"
