"""The arrays in a published pickle of PyTorch objects, read without its code and without torch.

Every class and function that the file names gets an inert stand-in. Only tensors are rebuilt.
"""

from __future__ import annotations

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from offbench.logs.containers.pickled import Inert

_LEGACY_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)


def read_weights(path: Path, part: str | None = None) -> dict[str, np.ndarray]:
    """By the names that `state_dict` would give them. `part` is a key, if the file is a dict."""
    contents = _load(io.BytesIO(path.read_bytes()))
    return dict(_tensors(contents[part] if part else contents))


@dataclass
class _Storage:
    data: bytes = b""


@dataclass
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self) -> np.ndarray:
        strides = [4 * stride for stride in self.strides]
        return np.ndarray(self.shape, "<f4", self.storage.data, 4 * self.offset, strides).copy()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        rebuilt: dict[str, Callable[..., Any]] = {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor_v2": lambda *given: _Tensor(*given[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch.storage._load_from_bytes": lambda data: _load(io.BytesIO(data)),
        }
        return rebuilt.get(f"{module}.{name}") or type(name, (Inert,), {})

    def persistent_load(self, saved: tuple) -> Any:
        if saved[0] == "module":  # a class, with its source
            return saved[1]
        if saved[1].__name__ != "FloatStorage":
            raise pickle.UnpicklingError(f"it holds a {saved[1].__name__}")
        return self.storages.setdefault(saved[2], _Storage())


def _load(file: io.BytesIO) -> Any:
    """From a plain pickle, or from either of the formats of `torch.save`."""
    storages: dict[str, _Storage] = {}
    if file.getvalue().startswith(b"PK"):
        root = next(zipfile.Path(file).iterdir())
        contents = _Unpickler(io.BytesIO((root / "data.pkl").read_bytes()), storages).load()
        for key, storage in storages.items():
            storage.data = (root / "data" / key).read_bytes()
        return contents
    if not file.getvalue().startswith(_LEGACY_MAGIC):
        return _Unpickler(file, storages).load()
    *_headers, contents, keys = (_Unpickler(file, storages).load() for _ in range(5))
    for key in keys:
        storages[key].data = file.read(4 * int.from_bytes(file.read(8), "little"))
    return contents


def _tensors(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(node, _Tensor):
        yield ".".join(path), node.array()
    elif isinstance(node, Inert):
        yield from _tensors(node.state, path)
    elif isinstance(node, dict):
        for key, value in node.items():
            unnamed = key in ("_modules", "_parameters", "_buffers")
            yield from _tensors(value, path if unnamed else (*path, str(key)))
