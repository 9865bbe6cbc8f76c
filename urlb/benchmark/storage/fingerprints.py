"""The fingerprint of an agent or a user's suite, and whether its inputs have changed since."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from urlb.benchmark.config.run import AgentSpec
from urlb.benchmark.storage import components, migrations, sources
from urlb.benchmark.storage.sources import Sources
from urlb.errors import InputError

_checked_agents: set[tuple[str, ...]] = set()


def compute_fingerprint(modules: Sources) -> str:
    """Returns a built-in agent's version, or a hash of the user's files and their components.

    `modules` is the result of `collect_sources`.
    """
    for name, module in components.AGENT_MODULES.items():
        if module == next(iter(modules), None):
            return components.get_versions([name])[name]
    user_modules = _select_user_modules(modules)
    imported = [name for source in user_modules.values() for name in sources.list_imports(source)]
    digests = sources.compute_module_digests(user_modules)
    digests |= migrations.get_format1_digests(imported)
    for name, version in components.get_versions(components.list_dependencies(modules)).items():
        if version != migrations.get_first_version(name):
            digests[f"urlb:{name}"] = version
    return sources.compute_hash(sorted(digests.items()))


def compute_digests(modules: Sources) -> dict[str, str]:
    """Returns the digests of the user's files by absolute path, and components' versions."""
    return components.get_versions(components.list_dependencies(modules)) | {
        str(Path(source.file).resolve()): sources.compute_digest(source.content)
        for source in _select_user_modules(modules).values()
    }


def has_changed(digests: dict[str, str], old_directory: str | None, directory: Path) -> bool:
    """Whether any input of `compute_digests` has changed. A file that is not here has not.

    `digests` were stored in the output directory `old_directory`, which is now at `directory`.
    """
    versions = {name: digests[name] for name in components.list_components() if name in digests}
    if components.get_versions(versions) != versions:
        return True
    for file in digests.keys() - versions.keys():
        path = locate_file(file, old_directory, directory)
        if path and compute_file_digest(path) != digests[file]:
            return True
    return False


def compute_file_digest(path: Path) -> str:
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError):
            return sources.compute_digest(path.read_bytes())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def get_module_directory(spec: AgentSpec) -> Path:
    """Returns the directory that the paths of a user's agent's data files are relative to."""
    return next(Path(file).parent for file in spec.digests if Path(file).is_absolute())


def match_data_files(digests: dict[str, str], spec: AgentSpec) -> bool:
    """Whether those of the agent's data files that exist have these digests."""
    paths = {get_module_directory(spec) / file: digest for file, digest in digests.items()}
    return all(compute_file_digest(path) == paths[path] for path in paths if path.is_file())


def check_unchanged(spec: AgentSpec) -> None:
    """Raises `InputError` if this process has another loop, task, MuJoCo or data file than `spec`.

    A process keeps the code that it has imported, so only its first check reads the disk.
    """
    if (key := (spec.import_path, spec.code_version, repr(spec.components))) in _checked_agents:
        return
    versions = components.get_versions(spec.components)
    changed = [name for name in versions if versions[name] != spec.components[name]]
    if not match_data_files(spec.inputs.data_files, spec):
        changed.append(f"a data file of {spec.base}")
    if changed:
        raise InputError(
            f"This worker has another version of {', '.join(changed)} than the command started "
            "with. Run the command again."
        )
    _checked_agents.add(key)


def locate_file(file: str, old_directory: str | None, directory: Path) -> Path | None:
    """Finds a user's file after the project, the output directory or both have been moved."""

    def iterate_candidates() -> Iterator[Path]:
        if old_directory:
            yield Path(os.path.normpath(directory / os.path.relpath(file, old_directory)))
        yield Path(file)
        parts = Path(file).parts
        for start in range(1, len(parts)):
            yield from (root.joinpath(*parts[start:]) for root in (directory.parent, Path.cwd()))

    return next(filter(os.path.isfile, iterate_candidates()), None)


def _select_user_modules(modules: Sources) -> Sources:
    return {name: source for name, source in modules.items() if name.split(".")[0] != "urlb"}
