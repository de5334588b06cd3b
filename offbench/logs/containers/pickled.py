"""Pickles of arrays and plain containers, read without running the file's code.

NumPy's own constructors are not handed to the pickle: with an object dtype they would take raw
bytes for pointers. Stand-ins collect the arguments, and arrays are built from those afterwards.
"""

from __future__ import annotations

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np

from offbench.data.limits import require_memory
from offbench.logs.containers.contents import Contents, contents_of
from offbench.support.errors import OffbenchError, reading

# Their objects are read as the attributes that were saved. No class of theirs is imported.
_LIBRARIES = ("stable_baselines3", "sb3_contrib", "imitation", "tianshou", "gym", "gymnasium")
# What such objects refer to, and no step needs: generators and devices.
_IGNORED = ("gym.utils.seeding", "numpy.random", "torch.device")
_MOST_SHARING = 1000  # times that a file may grow when what it shares is copied


def read_pickle(path: Path) -> Contents:
    require_memory(path.name, path.stat().st_size)
    with reading(path, Exception), path.open("rb") as file:
        return contents_of(path.name, unpickle(file, path.name))


def read_tensors(path: Path) -> Contents:
    """What `torch.save` wrote, through torch's own reader that runs no code."""
    import torch

    require_memory(path.name, path.stat().st_size)
    with reading(path, Exception), torch.no_grad():
        try:
            value = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise OffbenchError(
                f"{path.name} holds more than tensors, dicts and lists, and offbench runs no code "
                "from a data file. Save a TensorDict as its to_dict()."
            ) from None
        return contents_of(path.name, _unless_inflated(value, path.name))


def unpickle(file: IO[bytes], name: str) -> Any:
    return _unless_inflated(_build(_PlainUnpickler(file, name).load(), {}), name)


def _unless_inflated(value: Any, name: str) -> Any:
    """Lists that each hold the one before many times are small in a file, and vast as an array."""
    sizes: dict[int, int] = {}
    stored = 0

    def size(node: Any) -> int:
        nonlocal stored
        if not isinstance(node, list | tuple | dict | np.ndarray):
            return 1
        if id(node) not in sizes:
            own = node.size if isinstance(node, np.ndarray) else len(node)
            flat = isinstance(node, np.ndarray) or (
                not isinstance(node, dict) and own and isinstance(node[0], int | float)
            )
            items = node.values() if isinstance(node, dict) else node
            stored, sizes[id(node)] = stored + own, own if flat else 1 + sum(map(size, items))
        return sizes[id(node)]

    if (whole := size(value)) > max(10**6, _MOST_SHARING * stored):
        raise OffbenchError(
            f"{name} repeats its own lists inside each other: {stored:,} items stand for "
            f"{whole:,}. That is no log."
        )
    return value


class Inert:
    """Stands for any class of a pickle, and only keeps its state."""

    state: Any = None

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Ignored(Inert):
    def __setstate__(self, state: Any) -> None:
        pass


class _Dtype:
    def __init__(self, code: str, *_flags: Any) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple) -> None:
        self.byte_order = state[1]

    def build(self) -> np.dtype:
        return np.dtype(str(self.code)).newbyteorder(self.byte_order)  # type: ignore[arg-type]


class _Array:
    def __init__(self, data: Any, dtype: Any, shape: Any, order: Any = "C", *_axes: Any) -> None:
        if any(axes is not None for axes in _axes):
            self.axes = _axes[0]
        self.data, self.dtype, self.shape, self.order = data, dtype, shape, order

    def __setstate__(self, state: tuple) -> None:
        self.shape, self.dtype, fortran, self.data = state[-4:]
        self.order = "F" if fortran else "C"

    def build(self, built: dict[int, Any]) -> Any:
        dtype = self.dtype.build()
        if dtype.kind == "O":  # its items came through this unpickler, one by one
            items = np.fromiter(_build(list(self.data), built), object)
            return items.reshape(self.shape).tolist()
        if dtype.kind not in "biufUS":
            raise ValueError(f"arrays of {dtype} are not supported")
        data = self.data.encode("latin1") if isinstance(self.data, str) else self.data
        flat = np.frombuffer(data, dtype)
        if hasattr(self, "axes"):
            return flat.reshape(self.shape).transpose(self.axes)
        return flat.reshape(self.shape, order=self.order)[()]


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): None,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(b"", None, ()),
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: _Array(data, dtype, ()),
    ("numpy.core.numeric", "_frombuffer"): _Array,
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): lambda *_: {},
    ("collections", "deque"): lambda items=(), *_: list(items),
    ("builtins", "list"): None,  # only ever a defaultdict's factory
    ("_codecs", "encode"): lambda text, _encoding: text.encode("latin1"),  # bytes in protocol 2
}


class _PlainUnpickler(pickle.Unpickler):
    def __init__(self, file: Any, name: str) -> None:
        super().__init__(file, encoding="latin1")
        self.name = name

    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins"), name
        if f"{module}.{name}".startswith(_IGNORED):
            return type("Ignored", (_Ignored,), {})
        if module.partition(".")[0] in _LIBRARIES:
            return type("Object", (Inert,), {})
        if key not in _STAND_INS:
            raise OffbenchError(
                f"{self.name} asks for {module}.{name}, and offbench runs no code from a data "
                "file. Save only NumPy arrays, dicts and lists."
            )
        stand_in = _STAND_INS[key]
        # A fresh function each time, since a pickle may set attributes on whatever it is given.
        return stand_in and (lambda *arguments: stand_in(*arguments))


def _build(node: Any, built: dict[int, Any]) -> Any:
    """`built` keeps shared nodes shared, or a few nested references could fill the memory."""
    if id(node) not in built:
        if isinstance(node, _Array):
            result = node.build(built)
        elif isinstance(node, Inert):
            result = _build(node.state, built)
        elif isinstance(node, dict):
            result = {key: _build(value, built) for key, value in node.items()}
        elif isinstance(node, list | tuple):
            result = [_build(item, built) for item in node]
        else:
            return node
        built[id(node)] = node, result
    return built[id(node)][1]
