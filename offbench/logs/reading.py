"""Reading a user's data in three steps: a container, a layout, and the builder with its checks."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from offbench.data.dataset import Dataset
from offbench.data.origin import Origin
from offbench.logs.account import account, overlooked
from offbench.logs.builder import build
from offbench.logs.checks import apply, autoreset, masks, padding
from offbench.logs.checks.episodes import doubts
from offbench.logs.checks.interleaving import environments_in_turn
from offbench.logs.checks.values import strange_values
from offbench.logs.containers.contents import Contents, contents_of
from offbench.logs.containers.formats import files_in, format_of, open_arrays
from offbench.logs.fields import listed
from offbench.logs.layouts.arrays import log_of_arrays
from offbench.logs.layouts.libraries import LAYOUTS
from offbench.logs.layouts.logs import join_logs
from offbench.logs.log import Log
from offbench.logs.options import ReadOptions
from offbench.logs.order import put_in_order
from offbench.logs.seams import join_continuing, number_rows, settle_pieces
from offbench.support.errors import OffbenchError


def read_value(name: str, value: Any, options: ReadOptions) -> Dataset:
    """A dict of arrays, or a list of episodes or of steps."""
    return _dataset(log_of_arrays(contents_of(name, value), options), options)


def read_frame(frame: Any, options: ReadOptions) -> Dataset:
    from offbench.logs.containers.table import sheet_of_frame
    from offbench.logs.tables.convert import log_of_sheet

    return _dataset(log_of_sheet(sheet_of_frame("DataFrame", frame), options), options)


def read_path(path: Path, options: ReadOptions) -> Dataset:
    name = path.resolve().name if path.is_dir() else path.name
    files, others = files_in(path) if path.is_dir() else ([path], [])
    if not files:
        raise OffbenchError(f"{path} is a folder with no data that offbench reads.")
    is_lerobot = (path / "meta" / "info.json").is_file() and format_of(files[0]) == "table"
    if is_lerobot and not options.layout:
        options = options.replace(layout="lerobot")
    with ExitStack() as stack:  # one file's large arrays stay on disk until the end
        if format_of(files[0]) == "table":
            from offbench.logs.tables.convert import log_of_tables

            log = log_of_tables(name, files, options)
        elif files == [path]:
            log = log_of_arrays(stack.enter_context(open_arrays(path, options.encoding)), options)
        else:
            log = _log_of_folder(name, path, files, options)
        if files != [path]:
            log.keys["files"] = [f"{len(files):,}"]
            log.keys["files not read"] = [str(other.relative_to(path)) for other in others]
        if is_lerobot:
            from offbench.logs.cameras import add_cameras

            add_cameras(log, path, files, options)
        return _dataset(log, options)


def _log_of_folder(name: str, folder: Path, files: list[Path], options: ReadOptions) -> Log:
    """Each file is a piece of the log; but a lone array, in a .npy, is a key."""
    logs, keys = [], {}
    for file in files:
        place = file.relative_to(folder)
        with open_arrays(file, options.encoding) as contents:
            if list(contents.arrays) == [file.stem]:
                keys[place.with_suffix("").as_posix()] = contents.arrays[file.stem]
            else:
                log = log_of_arrays(Contents(str(place), contents.arrays), options)
                log.next_seen = {key: np.asarray(values) for key, values in log.next_seen.items()}
                logs.append(log)
    if keys and logs:
        raise OffbenchError(f"{name} mixes whole logs with lone arrays: {listed(keys, 6)}.")
    if keys:
        return log_of_arrays(Contents(name, keys), options)
    log = join_logs(name, logs)
    log.explicit, log.shape = True, "files" if log.shape == "flat" else log.shape
    return log


def _dataset(log: Log, options: ReadOptions) -> Dataset:
    if (options.cameras or options.camera_size) and "cameras" not in log.keys:
        raise OffbenchError(
            "--cameras and its --camera-size are for a LeRobot folder. In other data, images are "
            "parts of the observation, which --observations chooses."
        )
    if log.layout == "rllib" and not options.repeated_ids:  # an episode may span several batches
        options = options.replace(repeated_ids="join")
    apply(log, options, masks.padding_mask, masks.masked_rows)
    number_rows(log)
    join_continuing(log, options)
    apply(log, options, environments_in_turn)
    put_in_order(log, options)
    if "valid" not in log.given:
        apply(
            log,
            options,
            padding.rows_after_the_end,
            padding.filler_rows,
            padding.repeated_last_rows,
        )
    settle_pieces(log, options)
    apply(log, options, masks.start_flags, masks.inverted_flags, masks.step_limits)

    if not options.layout and (choose := LAYOUTS[log.layout].choose):
        log.layout = choose(log)
    if mend := LAYOUTS[log.layout].mend:
        mend(log, options)
    if log.blame:
        from offbench.logs.tables.gaps import settle_empty_cells

        settle_empty_cells(log)
    apply(log, options, autoreset.final_observations, autoreset.late_flags)
    apply(log, options, autoreset.autoreset_rows, strange_values)

    dataset = build(log, Origin(id=log.name), options)
    return dataset.with_origin(
        layout=log.shape if log.layout == "flat" else log.layout,
        notes=(*dataset.origin.notes, *overlooked(log), *doubts(dataset, log, options)),
        account=account(log),
    )
