"""Upgrades what earlier releases stored, when it is read. No file is rewritten."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from urlb.benchmark.config.protocol import get_protocol_class
from urlb.benchmark.config.run import NamedConfig
from urlb.benchmark.storage import components, sources
from urlb.errors import InputError

ADDED_PROTOCOL_FIELDS = {"precision": "float32"}
"""The value that a protocol was run with, if it was stored before the field existed."""
ADDED_AGENT_FIELDS = {"urlb.agents.methods.udrl.agent": {"use_model": False}}
"""Likewise for agents, by the module of their class or of a base class."""


class _Module(msgspec.Struct):
    digest: str
    imports: list[str]


def check_known_fields(stored: Iterable[str], known: Iterable[str], path: Path, kind: str) -> None:
    """Raises `InputError` if a stored name is not one of the `known` fields.

    Ignoring it would replace a renamed field's stored value by the default.
    """
    if unknown := set(stored) - set(known):
        raise InputError(
            f"{path} has the unknown {kind} {min(unknown)!r}. "
            "Open it with the version of the code that wrote it."
        )


def check_known_keys(content: bytes | str, decoded: Any, path: Path) -> None:
    """Raises `InputError` if the JSON `content` has a key that the dataclass `decoded` dropped."""

    def check_object(stored: dict[str, Any], instance: Any) -> None:
        check_known_fields(stored, instance.__dataclass_fields__, path, "key")
        for key, value in stored.items():
            if type(value) is dict and dataclasses.is_dataclass(child := getattr(instance, key)):
                check_object(value, child)

    check_object(msgspec.json.decode(content), decoded)


def upgrade_protocol(config: NamedConfig, path: Path) -> None:
    """Fills in, in place, the fields that were added since `config` was stored."""
    known_fields = get_protocol_class(config.fields).__dataclass_fields__
    check_known_fields(config.fields, known_fields, path, "protocol field")
    for name, value in ADDED_PROTOCOL_FIELDS.items():
        config.fields.setdefault(name, value)


def upgrade_agent(config: NamedConfig, agent_class: type) -> None:
    """Fills in, in place, the fields that `agent_class` has gained since `config` was stored."""
    for base in agent_class.__mro__:
        for name, value in ADDED_AGENT_FIELDS.get(base.__module__, {}).items():
            config.fields.setdefault(name, value)


def get_format1_digests(imported_names: Iterable[str]) -> dict[str, str]:
    """Returns the digests of the `urlb.agents` modules that these imports reached in format 1.

    Fingerprints hashed that source before versions were declared. These constants stand for each
    component's first version, which keeps the fingerprints of users' agents and suites.
    """
    modules = _load_format1_modules()
    prefixes = {name.rsplit(".", n)[0] for name in imported_names for n in range(name.count("."))}
    direct = prefixes & modules.keys()
    closure = direct.union(*(modules[name].imports for name in direct))
    return {name: modules[name].digest for name in closure}


@functools.cache
def get_first_version(component: str) -> str:
    """That of a built-in agent is its fingerprint from before versions were declared."""
    module = components.AGENT_MODULES.get(component)
    if module not in _load_format1_modules():
        return components.FIRST_VERSION
    return sources.compute_hash(sorted(get_format1_digests([module]).items()))


def upgrade_digests(digests: dict[str, str]) -> dict[str, str]:
    """Replaces the digests of urlb's own files in code.json by the versions of components."""
    modules = {
        "urlb." + file.removesuffix(".py").removesuffix("/__init__").replace("/", "."): digest
        for file, digest in digests.items()
        if file.startswith("agents/")
    }
    if not modules:
        return digests
    upgraded = {file: digest for file, digest in digests.items() if not file.startswith("agents/")}
    if not modules.items() <= get_format1_digests(modules).items():
        return upgraded | {components.LIBRARY: sources.compute_hash(sorted(modules.items()))}
    names = components.list_dependencies(modules)
    return upgraded | {name: get_first_version(name) for name in names}


@functools.cache
def _load_format1_modules() -> dict[str, _Module]:
    content = Path(__file__).with_name("format1_modules.json").read_bytes()
    return msgspec.json.decode(content, type=dict[str, _Module])
