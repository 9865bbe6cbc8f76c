import shutil
from pathlib import Path

import pytest

from scripts.declare_versions import declare_versions
from urlb.benchmark.storage import components


@pytest.fixture
def declared_versions(tmp_path_factory, monkeypatch, capfd):
    """Declares the source on disk in a copy of versions.json, as `make versions` would."""
    copy = shutil.copy(components.PATH, tmp_path_factory.mktemp("versions"))
    monkeypatch.setattr(components, "PATH", Path(copy))
    declare_versions()
    capfd.readouterr()


@pytest.fixture
def edit_source(monkeypatch):
    """Returns a function that appends a statement to the files matching a pattern, in memory."""
    read_bytes, patterns = Path.read_bytes, []

    def read_edited_bytes(path):
        return read_bytes(path) + b"\nx = 1" * any(map(path.match, patterns))

    monkeypatch.setattr(Path, "read_bytes", read_edited_bytes)
    return patterns.append
