"""Which container a path is, and which files a folder offers."""

from __future__ import annotations

import zipfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from offbench.logs.containers import memmaps, npz, pickled, zarr_store
from offbench.logs.containers.contents import Contents
from offbench.logs.fields import listed, natural
from offbench.support.errors import OffbenchError, reading
from offbench.support.files import LFS_POINTER

_SUFFIXES = {
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "npz": (".npz",),
    "npy": (".npy",),
    "pickle": (".pkl", ".pickle"),
    "torch": (".pt", ".pth"),
    "json": (".json", ".jsonl", ".ndjson"),
    "zarr": (".zarr",),
    "table": (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".arrow", ".feather"),
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes}
_NOTES = (".txt", ".json")  # beside other data, these hold notes and settings
_SIGNATURES = {b"\x89HDF": "hdf5", b"\x80": "pickle", b"PAR1": "table", b"\x93NUM": "npy"}


def format_of(path: Path) -> str:
    if path.is_dir():
        return "memmaps" if memmaps.is_memmaps(path) else "zarr"
    with reading(path), path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
    if not start:
        raise OffbenchError(f"{path} is empty.")
    if start == LFS_POINTER:
        raise OffbenchError(f"{path} is a Git LFS pointer, and not the data. Run `git lfs pull`.")
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature) and path.suffix.lower() not in _SUFFIXES["torch"]:
            return kind
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with reading(path, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if set(zarr_store.MARKS) & set(archive.namelist()):
                return "zarr"
    if path.suffix.lower() not in _KINDS:
        raise OffbenchError(
            f"The format of {path} is not one that offbench reads: {', '.join(_KINDS)}."
        )
    return _KINDS[path.suffix.lower()]


def open_arrays(path: Path, encoding: str | None) -> AbstractContextManager[Contents]:
    """Any container but a table."""
    match format_of(path):
        case "hdf5":
            from offbench.logs.containers import hdf5

            return hdf5.read_hdf5(path)
        case "json":
            from offbench.logs.containers.json_text import read_json

            return nullcontext(read_json(path, encoding))
        case "memmaps":
            return nullcontext(memmaps.read_memmaps(path))
        case "npz":
            return npz.read_npz(path)
        case "npy":
            return nullcontext(npz.read_npy(path))
        case "torch":
            return nullcontext(pickled.read_tensors(path))
        case "zarr":
            return zarr_store.read_zarr(path)
    return nullcontext(pickled.read_pickle(path))


def files_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's data files, by number; and the others, which are not read."""
    if memmaps.is_memmaps(folder) or any((folder / mark).is_file() for mark in zarr_store.MARKS):
        return [folder], []
    is_lerobot = (folder / "meta" / "info.json").is_file()
    found = list((folder / "data").rglob("*") if is_lerobot else folder.iterdir())
    if not any(path.suffix.lower() in _KINDS.keys() - _NOTES for path in found):
        found += folder.glob("[!.]*/*")  # a folder for each episode
    visible = [path for path in found if not path.name.startswith((".", "~$"))]
    visible.sort(key=lambda path: natural(str(path)))
    data = [path for path in visible if path.suffix.lower() in _KINDS and path.is_file()]
    for suffix in _NOTES:
        data = [path for path in data if path.suffix.lower() != suffix] or data
    if len({_KINDS[path.suffix.lower()] for path in data}) > 1:
        raise OffbenchError(
            f"{folder} holds files of several formats: {listed((p.name for p in data), 6)}. Give "
            "the path of one, or keep those that belong together in a folder of their own."
        )
    read = {*data, *(parent for path in data for parent in path.parents)}
    return data, [path for path in visible if path not in read]
