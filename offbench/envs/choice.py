"""What a user asks for in place of a dataset's own environment. This imports no simulator."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from offbench.envs.description import Environment, References
from offbench.support.errors import OffbenchError

LIMIT = "max_episode_steps"


@dataclass(frozen=True)
class Choice:
    env: str | Callable[..., Any] | None = None  # an id, a class or a factory; None is the data's
    kwargs: dict[str, Any] = field(default_factory=dict)
    references: References | None = None

    @classmethod
    def of(cls, env: Any = None, kwargs: Any = None, reference_returns: Any = None) -> Choice:
        """From the keywords of `offbench.train`, the words of a command line, or a suite."""
        given = _kwargs(kwargs)
        if isinstance(env, partial) and not env.args and is_plain(env.keywords):
            env, given = env.func, env.keywords | given
        if not (env is None or isinstance(env, str) or callable(env)):
            raise OffbenchError(
                f"env must be an id, a class or a function that makes an environment, not {env!r}: "
                "several are made, and played at once."
            )
        if not is_plain(given):
            raise OffbenchError(
                "An environment's arguments go into the record, so they must be numbers, text or "
                "lists. Give anything else through a function that makes the environment."
            )
        if type(limit := given.get(LIMIT, 1)) is not int or limit < 1:
            raise OffbenchError(f"{LIMIT} must be a positive whole number, not {limit!r}.")
        return cls(env, json.loads(json.dumps(given)), references_of(reference_returns))

    def applied_to(self, environment: Environment) -> Environment:
        """Reference returns and published scores hold only for the arguments that they had."""
        kwargs = environment.kwargs | self.kwargs
        limit = kwargs.pop(LIMIT) if LIMIT in self.kwargs else environment.max_episode_steps
        changed = environment.replace(kwargs=kwargs, max_episode_steps=limit)
        references = self.references or (environment.references if changed == environment else None)
        changed = changed.replace(references=references)
        return changed if changed == environment else changed.replace(comparability=None)

    def flags(self) -> dict[str, str]:
        """The values that make this choice on a command line."""
        found = {}
        if self.env is not None:
            found["env"] = self.env if isinstance(self.env, str) else ":".join(home_of(self.env))
        if self.kwargs:
            found["env_kwargs"] = json.dumps(self.kwargs)
        if self.references:
            found["reference_returns"] = f"{self.references.random},{self.references.expert}"
        return found


def home_of(factory: Callable[..., Any]) -> tuple[str, str]:
    named = factory if hasattr(factory, "__name__") else type(factory)
    return named.__module__, named.__name__.strip("<>")


def is_plain(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def _kwargs(given: Any) -> dict[str, Any]:
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    found: dict[str, Any] = {}
    for word in map(str, given if isinstance(given, list | tuple) else [given]):
        name, equals, text = word.partition("=")
        if isinstance(whole := _value(word), dict):
            found |= whole
        elif equals and name.isidentifier():
            found[name] = _value(text)
        else:
            raise OffbenchError(f"--env-kwargs takes NAME=VALUE or a JSON object; it got {word!r}.")
    return found


def _value(text: str) -> Any:
    """As JSON or Python would write it; or else it is text."""
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text


def references_of(given: Any) -> References | None:
    if given is None:
        return None
    try:
        if isinstance(given, References | Mapping):
            found = References.model_validate(given)
        else:
            random, expert = given.split(",") if isinstance(given, str) else given
            found = References(random=float(random), expert=float(expert))
    except (TypeError, ValueError):
        raise OffbenchError(
            f"--reference-returns takes a random policy's return and an expert's, not {given!r}."
        ) from None
    if found.expert <= found.random:
        raise OffbenchError("--reference-returns takes the random return first, then a higher one.")
    return found
