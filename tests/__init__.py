import os
import shutil
from pathlib import Path

import pytest

DATA = Path(__file__).parent / "data"


def skip_or_fail(reason):
    """A test that needs a system package is skipped without it, except in CI."""
    (pytest.fail if "CI" in os.environ else pytest.skip)(reason)


def require_program(program):
    return shutil.which(program) or skip_or_fail(f"{program} is not installed")
