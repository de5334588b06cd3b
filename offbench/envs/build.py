"""Building an environment from its description, without running code that a file chose."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import inspect
import io
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from offbench.code import local_imports
from offbench.code.in_memory import Survey
from offbench.code.opened_files import OpenedFiles
from offbench.code.versions import Code
from offbench.envs.choice import home_of
from offbench.envs.description import OWN_ENVIRONMENTS, Environment
from offbench.support.errors import OffbenchError, unknown

for _name, _entry_point in OWN_ENVIRONMENTS.items():
    gym.register(_name, entry_point=_entry_point)

_registered_by: dict[str, str] = {}  # for an id, the module that the user named with it
# Of every copy so far, since only the first may read a file.
_opened: dict[str, OpenedFiles] = defaultdict(OpenedFiles)


def import_robotics() -> None:
    """Gymnasium-Robotics prints a notice about rewards that `offbench.envs.adroit` corrects."""
    with contextlib.redirect_stderr(io.StringIO()):
        importlib.import_module("gymnasium_robotics")


def named_by_user(name: str | Callable[..., Any]) -> Environment:
    """`module:Id-v0` imports the module first, as in Gymnasium. `module:Name` may be a class."""
    if not isinstance(name, str):
        return _register(name)
    module_name, _, env_id = name.rpartition(":")
    if module_name:
        module = import_for_user(module_name, name)
        if env_id not in gym.registry and callable(factory := getattr(module, env_id, None)):
            return _register(factory, f"{module_name}.{env_id}")
        _registered_by[env_id] = module_name
    spec = _registered(env_id)
    if spec is None:
        hint = "For one of your own, write --env module:Id-v0 or --env module:Class."
        raise unknown("environment", env_id, gym.registry, hint)
    return Environment(id=env_id, max_episode_steps=spec.max_episode_steps)


def import_for_user(module: str, name: str) -> ModuleType:
    """The current folder comes last, so that a stray file there hides no library."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        with local_imports.importing(local_imports.find_helpers([module])):
            return importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise OffbenchError(f"Cannot import {module} for {name}: {error}.") from error


def _register(factory: Callable[..., Any], env_id: str | None = None) -> Environment:
    module, name = home_of(factory)
    if env_id is None:
        importable = getattr(sys.modules.get(module), name, None) is factory
        env_id = f"{module}.{name}" + ("" if importable else f"-{_digest(factory)}")
    gym.registry[env_id] = EnvSpec(env_id, entry_point=factory)
    return Environment(id=env_id)


def _digest(factory: Any) -> str:
    """Tells lambdas apart, so that runs in two environments are never taken for one."""
    facts: list[Any] = [getattr(factory, "__qualname__", None)]
    if isinstance(factory, partial):
        facts += [_digest(factory.func), *factory.args, *factory.keywords.items()]
    elif inspect.isfunction(factory):
        code, read = factory.__code__, inspect.getclosurevars(factory)
        facts += [code.co_names, *code.co_consts, *(factory.__defaults__ or ())]
        facts += [*read.nonlocals.values(), *read.globals.values()]
    elif not inspect.isclass(factory):
        facts += getattr(getattr(factory, "__self__", factory), "__dict__", {}).values()
    # An object's address differs from one process to the next, and a run must resume.
    text = re.sub(r" at 0x\w+| from '.*?'", "", repr(facts))
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def make_env(environment: Environment, allow_entry_points: bool = False) -> gym.Env:
    spec = _registered(environment.id)
    entry_point = environment.entry_point or (spec.entry_point if spec else None)
    if entry_point is None:
        raise OffbenchError(
            f"The environment {environment.id} is not registered. Name the module that registers "
            f"it with --env module:{environment.id}, or its class with --env module:Class, or "
            "train without one with --env none."
        )
    if not allow_entry_points:
        _require_trust(environment, entry_point)
    if spec is None or spec.entry_point != entry_point:
        spec = EnvSpec("Unregistered-v0", entry_point=entry_point)
    spec = replace(
        spec,
        kwargs={**spec.kwargs, **environment.kwargs},
        max_episode_steps=environment.max_episode_steps or spec.max_episode_steps,
        disable_env_checker=True,
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            _quiet_mujoco(entry_point)
            env = _make_watched(spec, environment)
        for wrapper in environment.wrappers:
            wrap: Any = load_env_creator(wrapper.entry_point)
            env = wrap(env, **wrapper.kwargs)
    except Exception as error:  # environments raise whatever they like
        raise OffbenchError(
            f"Cannot build the environment {environment.id}: {type(error).__name__}: {error}. "
            "Choose another with --env, or none with --env none."
        ) from error
    return env


def _make_watched(spec: EnvSpec, environment: Environment) -> gym.Env:
    opened, maker = _opened[_call_of(environment)], spec.entry_point
    own = _is_own(load_env_creator(maker) if isinstance(maker, str) else maker)
    with opened.watching() if own else contextlib.nullcontext():
        env = gym.make(spec)
    # MuJoCo opens its model unseen.
    if (own or "xml_file" in environment.kwargs) and hasattr(env.unwrapped, "fullpath"):
        opened.read.add(Path(env.unwrapped.fullpath).resolve())
    return env


def _call_of(environment: Environment) -> str:
    return repr((environment.id, environment.kwargs))


def _is_own(maker: Any) -> bool:
    return isinstance(maker, partial) or not local_imports.is_library(home_of(maker)[0])


def code_of(environment: Environment) -> Code | None:
    """Whatever is the user's own in an environment that `make_env` has built."""
    spec = _registered(environment.id)
    named = [environment.entry_point or (spec and spec.entry_point)]
    named += [wrapper.entry_point for wrapper in environment.wrappers]
    makers: list[Any] = [
        load_env_creator(each) if isinstance(each, str) else each for each in named
    ]
    own = list(filter(_is_own, makers))
    survey = Survey(*own)
    modules = {*survey.modules, _registered_by.get(environment.id, "")} - {"__main__", ""}
    files = local_imports.find_helpers(modules)
    if own and spec and spec.kwargs:
        survey.hashes[f"the registration of {environment.id}"] = survey.hash(spec.kwargs)
    code, inputs = Code.of(files, survey.hashes), _opened[_call_of(environment)].hashes()
    return code.replace(files=code.files | inputs) if own or files or inputs else None


def _registered(env_id: str) -> EnvSpec | None:
    if env_id not in gym.registry:
        import_robotics()
    return gym.registry.get(env_id)


def _require_trust(environment: Environment, entry_point: object) -> None:
    registered = [spec.entry_point for spec in gym.registry.values()]
    named = [wrapper.entry_point for wrapper in environment.wrappers]
    if entry_point not in registered:
        named.insert(0, str(entry_point))
    if named:
        raise OffbenchError(
            f"The environment {environment.id} would call {', '.join(named)}, which no registered "
            "environment does. If you trust that code, add --allow-entry-points. Otherwise choose "
            "an environment with --env, or none with --env none."
        )


def _quiet_mujoco(entry_point: object) -> None:
    """By default MuJoCo's notices also leave a log file in the working directory."""
    if any(word in str(entry_point) for word in ("mujoco", "robotics", "envs.d4rl")):
        import mujoco

        def report(message: str) -> None:
            if "deprecated" not in message:
                warnings.warn(f"MuJoCo: {message}", stacklevel=1)

        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(report)
