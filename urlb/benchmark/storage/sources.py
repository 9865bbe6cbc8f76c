"""Source files: which ones a module imports, and digests that ignore comments and formatting."""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from urlb.errors import InputError
from urlb.tasks import installation

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
_LIBRARY_DIRECTORIES = [
    Path(directory).resolve()
    for directory in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
        str(PACKAGE_DIRECTORY),
        str(installation.get_cache_directory()),
    )
]


class Source(NamedTuple):
    file: str
    content: bytes
    package: str
    """The base of its relative imports."""


Sources = dict[str, Source]
"""By module name."""


def is_user_file(file: str) -> bool:
    """Whether a file belongs to neither Python, an installed library nor urlb."""
    path = Path(file).resolve()
    return path.is_file() and not any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))


def collect_sources(module: str) -> Sources:
    """Returns a module and all that it imports from the user's files or from `urlb.agents`."""

    def read_source(name: str) -> Source | None:
        spec = _find_spec(name)
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            return None
        if not _is_fingerprinted(spec, module.partition(".")[0]):
            return None
        _check_not_shadowed(name, spec.origin)
        return Source(spec.origin, Path(spec.origin).read_bytes(), spec.parent or "")

    return follow_imports(module, read_source)


def read_subpackage(subpackage: str) -> Sources:
    """Returns every module in a subpackage of urlb, such as `benchmark/training`."""
    sources = {}
    for path in (PACKAGE_DIRECTORY / subpackage).rglob("[!.]*.py"):
        package = ".".join(("urlb", *path.parent.relative_to(PACKAGE_DIRECTORY).parts))
        name = package if path.stem == "__init__" else f"{package}.{path.stem}"
        sources[name] = Source(str(path), path.read_bytes(), package)
    return sources


def follow_imports(module: str, read_source: Callable[[str], Source | None]) -> Sources:
    """Returns the import closure of `module`, limited to the modules that `read_source` returns."""
    sources = {}
    pending, visited = [module], {""}
    while pending:
        name = pending.pop()
        if name in visited:
            continue
        visited.add(name)
        pending.append(name.rpartition(".")[0])
        if source := read_source(name):
            sources[name] = source
            pending += list_imports(source)
    return sources


@functools.lru_cache(maxsize=512)
def list_imports(source: Source) -> tuple[str, ...]:
    """Returns the absolute names that are imported anywhere in a module, modules or not."""
    return tuple(_iterate_imports(ast.parse(source.content, source.file), source.package))


@functools.lru_cache(maxsize=512)
def compute_digest(content: bytes) -> str:
    """Hashes Python source. Comments, docstrings and formatting do not count."""
    return compute_hash(_normalize_ast(ast.parse(content)))


def compute_module_digests(sources: Sources) -> dict[str, str]:
    return {name: compute_digest(source.content) for name, source in sources.items()}


def compute_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _is_fingerprinted(spec: ModuleSpec, package: str) -> bool:
    top, *rest = spec.name.split(".")
    if top == "urlb":
        return rest[:1] == ["agents"]
    return top == package or is_user_file(str(spec.origin))


def _find_spec(name: str) -> ModuleSpec | None:
    """Locates the module `name` without running it or its parent packages."""
    parent, _, child = name.rpartition(".")
    if not parent:
        if name in sys.builtin_module_names:
            return None
        spec = PathFinder.find_spec(name)
        return spec if spec and spec.origin else importlib.util.find_spec(name)
    parent_spec = _find_spec(parent)
    if not parent_spec or not (locations := parent_spec.submodule_search_locations):
        return None
    # A package that has not been imported can only be searched under a top-level name.
    spec = PathFinder.find_spec(child, list(locations))
    if spec:
        spec.name = name
        if not spec.origin:
            spec.submodule_search_locations = [str(Path(path, child)) for path in locations]
    return spec


def _check_not_shadowed(name: str, file: str) -> None:
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if loaded and Path(loaded).resolve() != Path(file).resolve():
        raise InputError(
            f"{file} cannot be imported as {name!r}, because {loaded} already is. Rename it."
        )


def _iterate_imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _normalize_ast(node: object) -> object:
    """Returns a syntax tree's nodes and values, in a form that Python's versions agree on."""
    if isinstance(node, list):
        return [_normalize_ast(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(k, _normalize_ast(v)) for k, v in ast.iter_fields(node) if v is not None and v != []]
    return type(node).__name__, fields


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
