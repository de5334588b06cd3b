"""Finding an algorithm: by the name of a shipped file, by the path of any other, or as a class."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from offbench.agent import Agent
from offbench.code import local_imports, shared
from offbench.code.in_memory import Survey
from offbench.code.versions import Code
from offbench.contract.settings import config_class
from offbench.contract.spaces import ActionType
from offbench.support import resources
from offbench.support.errors import OffbenchError, nearest, reading, unknown
from offbench.support.files import source_hash

AlgorithmSource = str | os.PathLike[str] | type[Agent]

_added_paths: list[str] = []  # what loading algorithms has put on sys.path


@dataclass(frozen=True)
class Algorithm:
    name: str
    agent_class: type[Agent]
    source: bytes
    path: Path | None  # None for a class that has no file to itself, as in a notebook
    helpers: local_imports.Helpers
    code: Code  # of all those, and of the files of offbench that it uses

    @property
    def source_hash(self) -> str:
        return source_hash(self.source)

    @property
    def built_in(self) -> bool:
        return self.path is not None and self.path.parent == resources.ALGORITHMS

    @property
    def discrete_sibling(self) -> Algorithm | None:
        name = self.agent_class.discrete_sibling
        if name is None:
            return None
        beside = self.path.with_name(f"{name}.py") if self.path else None
        return find_algorithm(beside if beside and beside.exists() else name)

    def for_actions(self, action_type: ActionType) -> Algorithm:
        if action_type in self.agent_class.action_types:
            return self
        if action_type == "discrete" and (sibling := self.discrete_sibling):
            return sibling
        able = [
            algorithm.name
            for algorithm in map(find_algorithm, resources.algorithm_names())
            if action_type in algorithm.agent_class.action_types
            or (action_type == "discrete" and algorithm.agent_class.discrete_sibling)
        ]
        raise OffbenchError(
            f"The data's actions are {action_type}, which {self.name} does not accept. "
            f"These do: {', '.join(able)}."
        )


def find_algorithm(source: AlgorithmSource | Algorithm) -> Algorithm:
    if isinstance(source, Algorithm):
        return source
    if isinstance(source, type):
        return _of_class(source)
    text = os.fspath(source)
    if text in resources.algorithm_names():
        return _of_file(resources.ALGORITHMS / f"{text}.py")
    path = Path(text).expanduser()
    if path.suffix != ".py":
        hint = f"Choose from {', '.join(resources.algorithm_names())}, or give a .py file."
        raise unknown("algorithm", text, resources.algorithm_names(), hint)
    if not path.is_file():
        others = [*map(str, path.parent.glob("*.py")), *resources.algorithm_names()]
        raise OffbenchError(f"There is no algorithm file {path}.{nearest(text, others)}")
    return _of_file(path.resolve())


def of_script(agent_class: type[Agent]) -> Algorithm:
    """The algorithm of a file that is being run, so that it is not executed a second time."""
    path = Path(inspect.getfile(agent_class)).resolve()
    return _described(agent_class, path, path.read_bytes())


def _of_file(path: Path) -> Algorithm:
    with reading(path):
        source = path.read_bytes()
    own = shared.name_of(path.stem)
    if path.parent == resources.ALGORITHMS and source == shared.AS_IMPORTED.get(own):
        module = importlib.import_module(f"offbench.algorithms.{path.stem}")
    else:
        module = _execute(path, source)
    return _described(_only_agent(module, path), path, source)


def _described(agent_class: type[Agent], path: Path, source: bytes) -> Algorithm:
    own = shared.name_of(path.stem) if path.parent == resources.ALGORITHMS else path.name
    helpers = _helpers_of(path, source)
    files = {own: source, **helpers}
    code = Code.of(files | shared.files_behind(_imported_by(files)))
    return Algorithm(path.stem, agent_class, source, path, helpers, code)


def _imported_by(files: local_imports.Helpers) -> list[str]:
    return [name for source in files.values() for name in local_imports.imported_names(source)]


def _helpers_of(path: Path, source: bytes) -> dict[str, bytes]:
    return local_imports.find_helpers(local_imports.imported_names(source), path)


def _of_class(agent_class: type) -> Algorithm:
    if not issubclass(agent_class, Agent):
        raise OffbenchError(f"{agent_class.__name__} is not a subclass of offbench.Agent.")
    if agent_class.__module__.startswith("offbench.algorithms."):
        shared.files_behind([agent_class.__module__])  # refuses one that was edited since
        return of_script(agent_class)
    survey = Survey(agent_class, config_class(agent_class))
    try:
        source = inspect.getsource(agent_class).encode()
    except (OSError, TypeError):
        source = repr(survey.hashes).encode()
    helpers = local_imports.find_helpers(survey.modules - {agent_class.__module__, "__main__"})
    files = helpers | shared.files_behind([*survey.modules, *_imported_by(helpers)])
    code = Code.of(files, survey.hashes)
    return Algorithm(agent_class.__name__, agent_class, source, None, helpers, code)


def _execute(path: Path, source: bytes) -> ModuleType:
    """Run the very bytes that were hashed, under a name that can shadow no real module."""
    _search_beside(path)
    helpers = _helpers_of(path, source)
    code = b"".join([bytes(path), source, *helpers.values()])
    name = f"offbench_algorithm_{hashlib.sha256(code).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        with local_imports.importing(helpers):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        del sys.modules[name]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", "?")
        raise OffbenchError(
            f"{path} fails at line {line}: {type(error).__name__}: {error}"
        ) from error
    return module


def _search_beside(path: Path) -> None:
    """A copy's own helpers come first. A file's folder comes last, so that it shadows nothing."""
    sys.path[:] = [entry for entry in sys.path if entry not in _added_paths]
    _added_paths.clear()
    if (copies := local_imports.helper_folder(path)).is_dir():
        sys.path.insert(0, str(copies))
        _added_paths.append(str(copies))
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
        _added_paths.append(str(path.parent))


def _only_agent(module: ModuleType, path: Path) -> type[Agent]:
    agents = {
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Agent)
        if value.__module__ == module.__name__
    }
    final = [agent for agent in agents if not any(agent in a.__mro__[1:] for a in agents)]
    if len(final) != 1:
        found = ", ".join(sorted(agent.__name__ for agent in final)) or "none"
        raise OffbenchError(f"{path} must define one subclass of offbench.Agent; it has {found}.")
    return final[0]
