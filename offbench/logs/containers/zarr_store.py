"""Zarr groups, as a folder or zipped."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from offbench.logs.containers.contents import Contents, Lazy, Unreadable
from offbench.support.errors import OffbenchError, reading

MARKS = (".zgroup", "zarr.json")
# An array names its own codecs, and one that is on offer is pickle.
_SAFE_CODECS = {
    *("blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "delta", "shuffle", "crc32c"),
    *("bytes", "transpose", "sharding_indexed"),
}


@contextmanager
def read_zarr(path: Path) -> Iterator[Contents]:
    try:
        import zarr
    except ImportError:
        raise OffbenchError(f"{path.name} needs zarr: pip install 'offbench[zarr]'.") from None

    def array(key: str) -> Any:
        with reading(path, Exception):
            try:
                stored = zarr.open_array(store, path=key, mode="r")
            except ValueError as error:  # such as a camera's codec, which is not installed
                return Unreadable(f"cannot be read: {error}")
            described = stored.metadata.to_dict()
        parts = [described.get(part) for part in ("compressor", "filters", "codecs")]
        codecs = set(re.findall(r'"(?:id|name)": "([^"]*)"', json.dumps(parts, default=str)))
        if codecs - _SAFE_CODECS:
            return Unreadable(f"needs the codec {min(codecs - _SAFE_CODECS)}, which may run code.")
        return Lazy(stored.shape, stored.dtype, lambda: read(stored))

    def read(stored: Any) -> Any:
        with reading(path, Exception):
            return stored[...]

    with reading(path, Exception):
        kind: Any = zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore
        store, keys = kind(path, read_only=True), _array_keys(path)
    with closing(store):
        yield Contents(path.name, {key: array(key) for key in keys})


def _array_keys(path: Path) -> list[str]:
    import zipfile

    def walk(folder: Any, prefix: str) -> Iterator[str]:
        described = folder / "zarr.json"
        if (folder / ".zarray").exists() or (
            described.exists() and json.loads(described.read_text())["node_type"] == "array"
        ):
            yield prefix.rstrip("/")
            return
        for child in folder.iterdir():
            if child.is_dir():
                yield from walk(child, f"{prefix}{child.name}/")

    return sorted(walk(path if path.is_dir() else zipfile.Path(path), ""))
