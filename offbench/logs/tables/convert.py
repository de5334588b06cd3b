"""From a table's cells to a `Log`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from offbench.contract.spaces import ObservationSpace, Part
from offbench.data import histories
from offbench.logs.containers.contents import contents_of
from offbench.logs.containers.delimited import read_delimited
from offbench.logs.containers.table import Sheet, is_columnar, join_sheets, read_columnar
from offbench.logs.fields import FLAGS, field_of, fold
from offbench.logs.layouts.arrays import log_of_arrays
from offbench.logs.layouts.libraries import recognise
from offbench.logs.layouts.logs import WIDEST_EXTRA
from offbench.logs.layouts.rows import marking_ends
from offbench.logs.layouts.stacks import TIME_AXES
from offbench.logs.log import UNUSED, VECTOR, Log
from offbench.logs.naming import Roles, assign_roles, is_known, require_steps
from offbench.logs.options import ReadOptions
from offbench.logs.tables.actions import read_actions
from offbench.logs.tables.cells import Cells
from offbench.support.errors import OffbenchError


def log_of_tables(name: str, files: list[Path], options: ReadOptions) -> Log:
    is_name = partial(is_known, options=options)
    sheets = [
        read_columnar(file)
        if is_columnar(file)
        else read_delimited(file, options.encoding, is_name)
        for file in files
    ]
    return log_of_sheet(join_sheets(name, sheets), options)


def log_of_sheet(sheet: Sheet, options: ReadOptions) -> Log:
    if _holds_episodes(sheet):
        episodes = [
            {k: _unnested(v) for k, v in row.items()} for row in sheet.cells.to_dict("records")
        ]
        return log_of_arrays(contents_of(sheet.name, episodes), options)
    columns = list(sheet.cells.columns)
    layout = recognise(columns, (), options)
    if layout.name in TIME_AXES:
        raise OffbenchError(
            f"{sheet.name} is a table, and has no axes for --layout {layout.name}. If the rows of "
            "N environments take turns, give --parallel-envs N."
        )
    try:
        roles = assign_roles(sheet.name, columns, options, layout.names, in_table=True)
        require_steps(sheet.name, roles, columns, in_table=True)
    except OffbenchError as error:  # the names may be garbled
        raise OffbenchError(" ".join([str(error), *sheet.notes])) from None
    if sheet.cells.empty:
        raise OffbenchError(f"{sheet.name} has a header but no rows.")
    numeric = [*roles.observations, *roles.next_observations, *roles.actions]
    cells = Cells(sheet, numeric + roles.keys.get("rewards", []), options.decimal)
    log = _steps(cells, roles, options)
    log.layout, log.given, log.blame = layout.name, roles.given, cells.blame
    log.lines = sheet.labels if sheet.delimiter and not sheet.files else None
    if sheet.files:
        log.fields["cut"] = marking_ends(np.diff([*sheet.files, len(log)]))
        log.explicit, log.shape = True, "files"
    _add_order(log, cells, roles)
    for column in dict.fromkeys(name for name in columns if name and name not in roles.used):
        values = cells.numbers_if_any(column) if columns.count(column) == 1 else None
        if fold(column) in histories.NAMES and columns.count(column) == 1:
            values = _history_numbers(cells, column, values)
        if values is None or values.shape[1] > WIDEST_EXTRA:
            log.keys.setdefault(UNUSED, []).append(column)
        else:
            log.extras[column] = values[:, 0] if values.shape[1] == 1 else values
    return log


def _history_numbers(cells: Cells, column: str, values: np.ndarray | None) -> np.ndarray:
    """Names, and ids too long for float32, are numbered, so that no two histories run together."""
    if values is not None and not (np.abs(values) >= 2**24).any():
        return values
    return pd.factorize(cells.sheet.cells[column].astype("str"))[0].astype(np.float32)[:, None]


def _steps(cells: Cells, roles: Roles, options: ReadOptions) -> Log:
    sheet = cells.sheet
    fields = {f: cells.flags(c) for f, c in roles.single.items() if f in (*FLAGS, "steps")}
    valid = fields.get("valid", np.ones(len(sheet.cells), bool))
    seen, actions = cells.block(roles.observations), read_actions(cells, roles.actions, options)
    cells.require(seen, valid)
    fields |= {"actions": actions.values, "absent": actions.absent, "row": np.arange(len(valid))}
    if "rewards" in roles.single:
        rewards = cells.block([roles.single["rewards"]]).values
        cells.refuse(valid & (rewards.shape[1] > 1), roles.single["rewards"], "is not one number")
        fields["rewards"] = rewards[:, 0]
    keys = roles.keys
    if "probabilities" in keys and actions.space.discrete:
        fields["probabilities"] = cells.block(keys["probabilities"]).values
    elif "probabilities" in keys:
        chances = cells.numbers_if_any(keys["probabilities"][0])
        if chances is None:
            keys[UNUSED] = keys.pop("probabilities")
        else:
            fields["probabilities"] = chances
    log = Log(
        sheet.name,
        ObservationSpace(parts=(Part(shape=(len(seen.names),)),), columns=tuple(seen.names)),
        {VECTOR: seen.values},
        fields,
        action_space=actions.space,
        keys=keys,
        skipped=sheet.skipped,
        notes=[*sheet.notes, *filter(None, [actions.note])],
    )
    if roles.next_observations:
        successors = cells.block(roles.next_observations)
        if len(successors.names) != len(seen.names):
            raise OffbenchError(
                f"{sheet.name}: give a next observation for each of {', '.join(seen.names)}."
            )
        cells.require(successors, valid & ~actions.absent)
        log.next_seen = {VECTOR: successors.values}
    return log


def _add_order(log: Log, cells: Cells, roles: Roles) -> None:
    if "episode" in roles.single:
        log.fields["episode"], log.episode_names = cells.keys(roles.single["episode"])
        log.fields["named"] = log.fields["episode"].copy()
    if "env" in roles.single:
        log.fields["env"] = pd.factorize(
            cells.sheet.cells[roles.single["env"]], use_na_sentinel=False
        )[0]
    if column := roles.single.get("time"):
        log.fields["untimed"] = cells.is_empty(column)
        cells.refuse(log.fields["untimed"] & ~log.fields["absent"], column, "")
        cells.times(column).set_on(log)


def _holds_episodes(sheet: Sheet) -> bool:
    """A row for each episode, whose cells list its steps."""
    if sheet.delimiter or sheet.cells.empty:
        return False
    first = {field_of(c) or fold(c): _unnested(cell) for c, cell in sheet.cells.iloc[0].items()}
    sizes = {name: len(cell) for name, cell in first.items() if isinstance(cell, list | np.ndarray)}
    if "steps" in sizes and "actions" not in first:
        return True
    steps, seen = sizes.get("actions", 0), sizes.get("observations", 0)
    return steps > 1 and (
        sizes.get("rewards") == steps or (seen == steps + 1 and np.ndim(first["observations"]) > 1)
    )


def _unnested(cell: Any) -> Any:
    """Arrow gives a list of lists as an array of arrays."""
    if isinstance(cell, dict):
        return {key: _unnested(value) for key, value in cell.items()}
    return (
        list(map(_unnested, cell))
        if isinstance(cell, np.ndarray) and cell.dtype == object
        else cell
    )
