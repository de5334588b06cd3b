"""From a preset, a domain and a user's settings to one checked config."""

from __future__ import annotations

import dataclasses
import inspect
import math
import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from offbench.agent import Agent, BaseConfig, Preset
from offbench.support.errors import OffbenchError, nearest, unknown


def config_class(agent_class: type[Agent]) -> type[BaseConfig]:
    if agent_class.presets:
        found = type(next(iter(agent_class.presets.values())).config)
    else:
        found = typing.get_type_hints(agent_class)["config"]
        if found is BaseConfig:
            found = typing.get_type_hints(agent_class.__init__).get("config", BaseConfig)
    if not (isinstance(found, type) and issubclass(found, BaseConfig)):
        raise OffbenchError(
            f"The config of {agent_class.__name__} must be a frozen dataclass that subclasses "
            "offbench.agent.BaseConfig."
        )
    if "__dataclass_fields__" not in vars(found):
        raise OffbenchError(f"Put @dataclass(frozen=True) on {found.__name__}.")
    return found


def setting_names(agent_class: type[Agent]) -> list[str]:
    return [field.name for field in dataclasses.fields(config_class(agent_class))]


def is_whole(agent_class: type[Agent], name: str) -> bool:
    annotation = typing.get_type_hints(config_class(agent_class))[name]
    return int in (annotation, *typing.get_args(annotation))


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def require_known(name: str, settings: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for setting in settings:
        if setting not in known:
            raise OffbenchError(
                f"Unknown flag {flag(setting)} for {name}."
                f"{nearest(flag(setting), map(flag, known))} "
                "Add --help after the algorithm to list its flags."
            )


def find_preset(agent_class: type[Agent], name: str) -> Preset:
    """A file with no presets has its config's defaults for both."""
    presets = agent_class.presets or dict.fromkeys(
        ["small", "paper"], Preset(config_class(agent_class)())
    )
    if name not in presets:
        raise unknown("preset", name, presets)
    return presets[name]


def resolve(
    preset: Preset, changes: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[BaseConfig, int | None]:
    """The config and the number of updates: the preset, its own `changes`, then the user's."""
    values = {**as_dict(preset.config), "steps": preset.steps, **changes}
    steps = values.pop("steps")
    return build_config(type(preset.config), {**values, **settings}), steps


def build_config(cls: type[BaseConfig], values: Mapping[str, Any]) -> BaseConfig:
    """Values may be text from a command line; each is checked against its field's annotation."""
    types = typing.get_type_hints(cls, include_extras=True)
    require_known("this algorithm", values, types)
    checked = {name: _convert(name, types[name], value) for name, value in values.items()}
    try:
        return cls(**checked)
    except (TypeError, ValueError) as error:
        raise OffbenchError(f"These settings do not fit together: {error}.") from None


def as_dict(config: BaseConfig) -> dict[str, Any]:
    return _as_json(vars(config))


def defaults(cls: type[BaseConfig]) -> dict[str, Any]:
    fields = dataclasses.fields(cls)
    return _as_json({f.name: f.default for f in fields if f.default is not dataclasses.MISSING})


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    try:
        return TypeAdapter(dict[str, Any]).dump_python(values, mode="json")
    except ValueError as error:
        raise OffbenchError(
            f"Settings go into the record, so they must be numbers, text or tuples: {error}"
        ) from None


def field_comments(cls: type[BaseConfig]) -> dict[str, str]:
    """The comment after, or else above, each field."""
    comments = {}
    for base in reversed(cls.__mro__[:-1]):
        try:
            source = inspect.getsource(base)
        except (OSError, TypeError):
            continue
        pattern = r"^(?: +# (.*)\n)? +(\w+): [^#\n]*(?:# (.*))?$"
        for above, name, after in re.findall(pattern, source, re.MULTILINE):
            comments[name] = after or above
    return comments


def _convert(name: str, annotation: Any, value: Any) -> Any:
    candidates = [value]
    if isinstance(value, str):
        candidates += [None] if value.lower() in ("none", "null") else [value.split(",")]
    faults = []
    for candidate in candidates:
        try:
            converted = TypeAdapter(annotation).validate_python(candidate)
        except ValidationError as error:
            faults.append(error.errors()[0]["msg"])
            continue
        if isinstance(value, bool) and not isinstance(converted, bool):
            raise OffbenchError(f"{flag(name)} needs a value.")
        if isinstance(converted, float) and not math.isfinite(converted):
            raise OffbenchError(f"{flag(name)} cannot be {value}: it must be finite.")
        return converted
    raise OffbenchError(f"{flag(name)} cannot be {value!r}: {faults[0]}.")
