"""Copies the user's code to shared storage, for workers on other nodes."""

from pathlib import Path

from urlb.benchmark.storage import files
from urlb.benchmark.storage.sources import is_user_file
from urlb.benchmark.training.importing import import_location


def copy_user_code(import_path: str, directory: Path) -> str:
    """Copies the user's imported files, and returns the import path within `directory`."""
    location, _, name = import_path.rpartition(":")
    if not location:
        return import_path
    module, sources = import_location(location)
    for module_name, source in sources.items():
        path = directory.joinpath(*module_name.split("."))
        path = (
            path / "__init__.py" if source.file.endswith("__init__.py") else path.with_suffix(".py")
        )
        if is_user_file(source.file):
            files.write_atomic(path, source.content)
    return f"{module.__name__}:{name}"
