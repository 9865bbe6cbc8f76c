import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests import DATA
from urlb.benchmark.reporting import figure_style


@pytest.fixture
def sample(run_cli):
    """The made-up scores, which are also saved as scores.csv in the working directory."""
    shutil.copy(DATA / "scores.csv", "scores.csv")
    return pd.read_csv("scores.csv")


@pytest.fixture
def copy_original_run(run_cli):
    """Copies the original's run to a directory, with replacements in its configuration."""

    def copy_run(directory, **changes):
        path = Path(shutil.copytree(DATA / "original_run", directory))
        config = (path / ".hydra/config.yaml").read_text()
        for key, value in changes.items():
            indent = "" if f"\n{key}:" in config else "  "
            config = re.sub(rf"(?m)^{indent}{key}:.*", f"{indent}{key}: {value}", config)
        (path / ".hydra/config.yaml").write_text(config)
        return path

    return copy_run


@pytest.fixture
def figures(monkeypatch):
    """The report's figures by the stem of their file, none of which is rendered."""
    saved = {}

    def save_figure(figure, stem):
        saved[stem.name.removeprefix("report_")] = figure
        return b""

    monkeypatch.setattr(figure_style, "save_figure", save_figure)
    return saved
