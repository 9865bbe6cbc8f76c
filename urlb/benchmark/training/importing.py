"""Imports a `module` or `file.py` that the user named."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from urlb.benchmark.storage import sources
from urlb.benchmark.training.user_errors import format_user_error
from urlb.errors import InputError


class FrozenSourceLoader(SourceFileLoader):
    """Finds and loads a module as it was fingerprinted, though its file may be edited by now."""

    def __init__(self, name: str, source: sources.Source) -> None:
        super().__init__(name, source.file)
        self._content = source.content

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self.name:
            return None
        return importlib.util.spec_from_file_location(name, self.path, loader=self)

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._content, self.path)


def import_location(location: str) -> tuple[ModuleType, dict[str, sources.Source]]:
    """Returns the module and its source files."""
    name = location if location.startswith("urlb.") else _make_importable(location)
    # A stale .pyc file is trusted if an edit keeps the size and falls in the same second.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        module = importlib.import_module(name)
        module_sources = sources.collect_sources(name)  # The import may have extended sys.path.
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{location} could not be imported. {format_user_error(error)}") from None
    finally:
        sys.dont_write_bytecode = writes_bytecode
    # These are imported inside functions, so not until a run needs them.
    sys.meta_path[:0] = [
        FrozenSourceLoader(*item) for item in module_sources.items() if item[0] not in sys.modules
    ]
    return module, module_sources


def _make_importable(location: str) -> str:
    """Adds the working directory and the file's root to `sys.path`. Returns the module name."""
    directories, name = [Path.cwd()], location
    if location.endswith(".py"):
        path = Path(location).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        root = next(parent for parent in path.parents if not (parent / "__init__.py").exists())
        parts = path.with_suffix("").relative_to(root).parts
        if any("." in part for part in parts) or not parts[0][0].replace("_", "a").isalnum():
            raise InputError(
                f"{path} needs a name that starts with a letter and has no further dot."
            )
        directories, name = [root, *directories], ".".join(parts)
    sys.path[:0] = map(str, directories)
    importlib.invalidate_caches()
    return name
