"""`--set KEY=VALUE`: overrides of a dataclass's fields, and the names derived from them."""

import ast
import contextlib
import dataclasses
import hashlib
import itertools
import math
import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from urlb.errors import InputError, make_unknown_name_error

AGENT_PREFIX = "agent."
MAX_NAME_LENGTH = 120
MAX_COMBINATIONS = 1000


def parse_assignments(assignments: Iterable[str], option: str) -> dict[str, str]:
    """Returns each KEY=VALUE as text by key. Only the field's type can say what a value means."""
    values: dict[str, str] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"{option} takes KEY=VALUE, not {assignment!r}.")
        if values.setdefault(key, text) != text:
            raise InputError(f"{option} gives {key} two different values.")
    return values


def to_plain_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `values` with NumPy values and ranges as built-in types, which a worker can load."""

    def convert(value: Any) -> Any:
        return list(value) if isinstance(value, range) else value.tolist()

    try:
        return msgspec.to_builtins(dict(values), enc_hook=convert)
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"set must map field names to numbers, strings and tuples, not {values!r}."
        ) from None


def parse_grid(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Returns the values of each `--sweep` key, from a sequence or from text such as `1,2`."""
    if not isinstance(grid, Mapping):
        raise InputError(f"sweep must map field names to sequences of values, not {grid!r}.")
    parsed = {}
    for key, values in grid.items():
        if isinstance(values, str):  # A comma inside parentheses is part of a tuple.
            values = [item.strip() for item in re.split(r",(?![^(\[]*[)\]])", values)]
        elif isinstance(values, Iterable):
            values = list(itertools.islice(values, MAX_COMBINATIONS + 1))
        values = to_plain_values({key: values})[key]
        if not isinstance(values, list) or not values or "" in values:
            raise InputError(f"--sweep {key} needs a list of values, as in {key}=V1,V2.")
        parsed[key] = values
    if math.prod(map(len, parsed.values())) > MAX_COMBINATIONS:
        raise InputError(f"--sweep has more than the limit of {MAX_COMBINATIONS} combinations.")
    return parsed


def expand_grid(grid: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Returns every combination of the values. An empty grid has one, which is empty."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def split_overrides(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the protocol's values and the agent's, by field name."""
    protocol = {key: value for key, value in values.items() if not key.startswith(AGENT_PREFIX)}
    agent = {key.removeprefix(AGENT_PREFIX): values[key] for key in values if key not in protocol}
    return protocol, agent


def convert_overrides(
    cls: type, values: Mapping[str, Any], prefix: str = "", other_keys: Iterable[str] = ()
) -> dict[str, Any]:
    """Converts `values` to the dataclass's field types. An error may suggest `other_keys` too."""
    names = [field.name for field in dataclasses.fields(cls)]
    converted = {}
    for name, value in values.items():
        if name not in names:
            raise make_unknown_name_error(
                "--set key", prefix + name, [*(prefix + n for n in names), *other_keys]
            )
        try:
            converted[name] = convert_value(value, _get_field_type(cls, name))
        except (ValueError, TypeError) as error:
            raise InputError(f"--set {prefix}{name}={value}: {error}.") from None
    return converted


def _get_field_type(cls: type, name: str) -> Any:
    try:
        return typing.get_type_hints(cls, include_extras=True)[name]
    except NameError:  # The type is imported only under TYPE_CHECKING.
        return type(getattr(cls, name))


def convert_value(value: Any, field_type: Any) -> Any:
    """Text is read as a Python literal, unless `field_type` is `str`."""
    if isinstance(value, str) and field_type is not str:
        with contextlib.suppress(ValueError, SyntaxError):  # A bare word: `sweep` or `true`
            value = ast.literal_eval(value)
    if typing.get_origin(field_type) is tuple and not isinstance(value, tuple | list):
        value = (value,)
    result = msgspec.convert(value, field_type, strict=False)
    if isinstance(result, float) and not math.isfinite(result):
        raise ValueError("Expected a finite number")
    return result


def format_value(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def derive_name(base: str, defaults: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    """Returns `base`, followed by `+field=value` for each value that is not its default."""
    name = base
    for field, value in sorted(values.items()):
        if value != defaults[field]:
            name += f"+{field}={quote(format_value(value), safe=',')}"
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[: MAX_NAME_LENGTH - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def add_dataset_name(agent_name: str, dataset_name: str | None) -> str:
    return derive_name(agent_name, {"dataset": None}, {"dataset": dataset_name})


def validate_name(name: str, reserved: Iterable[str]) -> None:
    """A `--name` becomes a directory and a table cell, so its characters are restricted."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InputError(
            f"--name {name!r} must be up to 64 letters, digits, '_' or '-', "
            "and start with a letter or digit."
        )
    if name.lower() in reserved:
        raise InputError(f"--name {name!r} is taken by a built-in agent or protocol.")
