import shutil

import pytest
from filelock import FileLock

from tests import DATA
from tests.faults.support import BENCH, read_outputs, start_process


@pytest.fixture(scope="session")
def uninterrupted_outputs(tmp_path_factory, worker_id):
    """The outputs of BENCH with one worker and no fault, made once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    directory = (base if worker_id == "master" else base.parent) / "uninterrupted"
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            directory.mkdir()
            shutil.copy(DATA / "toy_agents.py", directory)
            with start_process(f"{BENCH} --jobs 1", cwd=directory) as process:
                assert "failed" not in process.communicate()[1]
    expected = read_outputs(directory / "results")
    assert len(expected) == 8
    return expected
