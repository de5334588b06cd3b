"""The CPU fast path: each phase's traced update, compiled to a shared library and cached."""

from __future__ import annotations

import hashlib
import logging
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from offbench.agent import Agent, Data
from offbench.run.graph.eager import NoFastPath, draw_batch
from offbench.run.graph.noise import Draw, hoist_noise
from offbench.run.graph.trace import (
    Trace,
    batch_tensors,
    first_line,
    layout,
    state_tensors,
)
from offbench.support.cores import processor_features
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic, cache_folder, remove_partials, sha256, write_text

_INDUCTOR_OPTIONS = {
    "pattern_matcher": False,  # it would put biases back into the products, at a copy each
    "aot_inductor.compile_wrapper_opt_level": "O0",  # the wrapper only calls the kernels
    "aot_inductor.precompile_headers": False,
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Program:
    runner: Any
    draws: list[Draw]
    trace: Trace


class CompiledUpdater:
    """Samples eagerly, so that one library serves every dataset with the same sizes."""

    def __init__(self, agent: Agent, data: Data, programs: Mapping[Hashable, Program]) -> None:
        self.agent, self.data, self.programs = agent, data, programs
        self.state = [tensor.detach() for tensor in state_tensors(agent)]

    def __call__(self, phase: Hashable) -> tuple[tuple[str, ...], Tensor]:
        program = self.programs[phase]
        batch = batch_tensors(draw_batch(self.agent, self.data, phase))
        if layout(batch) != program.trace.batch_layout:  # the library would read out of bounds
            raise OffbenchError("The shape of a batch changed. Train this with --no-compile.")
        noise = [draw() for draw in program.draws]
        (values,) = program.runner.run(self.state + batch + noise)
        return program.trace.metric_names, values


def load(trace: Trace) -> Program:
    draws = hoist_noise(trace.graph)
    inputs = [tensor.detach() for tensor in trace.inputs] + [draw() for draw in draws]
    options = {**_INDUCTOR_OPTIONS, "cpp.threads": torch.get_num_threads()}
    path = cache_folder("compiled") / f"{_key(trace, inputs, options)}.so"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # other seeds wait, and then reuse it
            # Loading a damaged library would kill the process.
            checksum = path.with_suffix(".sha256")
            if not (path.exists() and checksum.exists() and checksum.read_text() == sha256(path)):
                _compile(trace, inputs, options, path)
                write_text(checksum, sha256(path))
        runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1)
        runner.run(inputs)  # on the throwaway agent, so that a fault is found now
        return Program(runner, draws, trace)
    except NoFastPath:
        raise
    except Exception as error:  # from the compiler, the linker or the cache's disk
        raise NoFastPath(f"compiling failed ({first_line(error)})") from error


def _key(trace: Trace, inputs: list[Tensor], options: dict[str, Any]) -> str:
    """Of the graph itself and not of any source, so no edit can leave a stale library in use."""
    constants = [
        getattr(trace.graph, node.target).tolist()
        for node in trace.graph.graph.find_nodes(op="get_attr")
    ]
    parts = trace.graph.code, layout(inputs), constants, options, torch.__version__, _processor()
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _processor() -> str:
    """Libraries are built for this processor, and a cache may be on a shared disk."""
    return f"{platform.machine()} {platform.libc_ver()} {processor_features()}"


def compiler_name() -> str:
    return os.environ.get("CXX") or ("clang++" if platform.system() == "Darwin" else "g++")


def _compile(trace: Trace, inputs: list[Tensor], options: dict[str, Any], path: Path) -> None:
    compiler = compiler_name()
    if shutil.which(compiler) is None:
        raise NoFastPath(f"there is no C++ compiler ({compiler} was not found)")
    from torch import _inductor

    log.info("Compiling the update. It takes up to a minute, once; --no-compile skips it.")
    for node in trace.graph.graph.nodes:
        node.meta.clear()  # the compiler would mistake the tracer's examples for its own
    remove_partials(path.parent, path.name)
    logging.getLogger("torch._inductor.ir").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as build, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        options = {**options, "aot_inductor.output_path": f"{build}/update.so"}
        library = _inductor.aot_compile(trace.graph, tuple(inputs), options=options)
        with atomic(path) as scratch:
            shutil.copyfile(str(library), scratch)
