"""The declared versions of urlb's own code, so that a refactoring keeps stored results current.

A *component* is a built-in agent, the library `urlb.agents` without its methods, the training loop
or one domain's tasks. `urlb/versions.json` declares a version for each one's source fingerprint.
A component with another fingerprint has been edited locally, and has that as its version.
"""

import functools
import importlib.metadata
from collections.abc import Container, Iterable, Mapping
from typing import Any

import msgspec

from urlb.benchmark.config.selection import BUILT_IN_AGENTS
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.storage import sources
from urlb.benchmark.storage.sources import Sources
from urlb.tasks import Task

PATH = sources.PACKAGE_DIRECTORY / "versions.json"
LIBRARY, LOOP, MUJOCO = "agents", "loop", "mujoco"
FIRST_VERSION = "1"
FIRST_MUJOCO = "4.2.0"
VARIANT_SEPARATOR = "_"
"""Between a user's agent's fingerprint and the hash of its other inputs."""
AGENT_MODULES = {name: path.partition(":")[0] for name, path in BUILT_IN_AGENTS.items()}


class Equivalence(msgspec.Struct, forbid_unknown_fields=True):
    """An earlier version that computes the same under protocols with these field values."""

    version: str
    protocol: dict[str, Any]


class Declaration(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    version: str
    fingerprint: str
    equivalent: Equivalence | None = None


def load_declarations() -> dict[str, Declaration]:
    return msgspec.json.decode(PATH.read_bytes(), type=dict[str, Declaration])


def list_components() -> list[str]:
    return [*AGENT_MODULES, LIBRARY, LOOP, *_get_environment_modules(_list_tasks())]


def list_dependencies(modules: Container[str]) -> list[str]:
    """Returns the components that an import closure includes."""
    owners = {LIBRARY: "urlb.agents"} | AGENT_MODULES
    del owners["ddpg"]  # It is part of the library.
    return [name for name, module in owners.items() if module in modules]


def compute_fingerprints(names: Iterable[str]) -> dict[str, str]:
    """Hashes the source of these components as it is on disk."""
    read_subpackage = functools.cache(sources.read_subpackage)

    def collect_sources(name: str) -> Sources:
        if name == LOOP:
            return read_subpackage("benchmark/training")
        if name == LIBRARY:
            modules = read_subpackage("agents").items()
            return {m: source for m, source in modules if not m.startswith("urlb.agents.methods")}
        if name in AGENT_MODULES:
            return sources.follow_imports(AGENT_MODULES[name], read_subpackage("agents").get)
        return _collect_domain_sources(name, read_subpackage("tasks"))

    return {
        name: sources.compute_hash(
            sorted(sources.compute_module_digests(collect_sources(name)).items())
        )
        for name in names
    }


def get_versions(names: Iterable[str]) -> dict[str, str]:
    declarations = load_declarations()
    names = list(names)
    versions = compute_fingerprints(name for name in names if name != MUJOCO)
    for name, fingerprint in versions.items():
        if name in declarations and declarations[name].fingerprint == fingerprint:
            versions[name] = declarations[name].version
    return versions | ({MUJOCO: importlib.metadata.version(MUJOCO)} if MUJOCO in names else {})


def get_benchmark_versions(suite_name: str) -> dict[str, str]:
    """Returns the versions of the loop, a suite's domains and MuJoCo.

    A user's suite can build on any built-in task, so all domains count for it.
    """
    tasks = SUITES[suite_name].tasks if suite_name in SUITES else _list_tasks()
    return get_versions([LOOP, *_get_environment_modules(tasks), MUJOCO])


def get_equivalent_version(version: str, protocols: Iterable[Mapping[str, Any]]) -> str:
    """Returns the earlier version that equals `version` under all these protocols, if any."""
    for declaration in load_declarations().values():
        if declaration.version == version and (equivalent := declaration.equivalent):
            matches = all(equivalent.protocol.items() <= fields.items() for fields in protocols)
            return equivalent.version if matches else version
    return version


def make_code(agent_version: str, benchmark_versions: Mapping[str, str]) -> str:
    """Returns the `code` that results are stored under.

    It is the agent's version, with a suffix unless the loop, tasks and MuJoCo are at their first.
    """
    changed = sorted(
        (name, version)
        for name, version in benchmark_versions.items()
        if version != (FIRST_MUJOCO if name == MUJOCO else FIRST_VERSION)
    )
    return f"{agent_version}-{sources.compute_hash(changed)}" if changed else agent_version


def get_agent_version(code: str) -> str:
    return code.partition("-")[0]


def _list_tasks() -> list[Task]:
    return [task for suite in SUITES.values() for task in suite.tasks]


def _get_environment_modules(tasks: Iterable[Task]) -> dict[str, set[str]]:
    """By domain name."""
    modules: dict[str, set[str]] = {}
    for task in tasks:
        modules.setdefault(task.domain.name, set()).add(str(task.environment).partition(":")[0])
    return modules


def _collect_domain_sources(domain: str, package: Sources) -> Sources:
    """Returns `urlb.tasks` without the modules that only other domains import.

    Some modules, such as the pixel wrapper, are loaded by name, so imports alone would miss them.
    """
    imported = {
        name: {m for module in modules for m in sources.follow_imports(module, package.get)}
        for name, modules in _get_environment_modules(_list_tasks()).items()
    }
    unused = set().union(*imported.values()) - imported[domain]
    return {module: source for module, source in package.items() if module not in unused}
