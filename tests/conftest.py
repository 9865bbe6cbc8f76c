import gc
import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from tests import DATA
from tests.data.toy_suite import Drift
from urlb.benchmark import worker_client
from urlb.benchmark.cli.main import main
from urlb.tasks import factory

# Tests and workers share compiled code here. It has no size limit, with which JAX would lock it and
# read every entry's access time on each write.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache/xla")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_PLATFORMS"] = "cpu"  # Expected values assume it.
os.environ["PJRT_NPROC"] = "1"
# The tests spend most of their time compiling, and these halve it.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["MUJOCO_GL"] = "off"
# At their default priority, other tests would starve Ray's workers.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

if "PYTEST_XDIST_WORKER" in os.environ:  # .ci/run preloads an allocator, for test processes only.
    os.environ.pop("LD_PRELOAD", None)

gc.set_threshold(100_000)  # Tracing allocates many long-lived objects.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    import jax  # It reads the variables above on import.

    # As in a worker. It nearly halves a step's CPU time, and must precede the first array.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


class CliResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True, scope="session")
def freeze_imported_objects():
    """Later garbage collections skip the objects that importing the test modules has created."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def share_compiled_initializers():
    """Makes each `init` in this process a `SplitJit`. Worker processes compile it whole."""
    from tests.split_jit import SplitJit
    from urlb.benchmark.training.compiled_agent import CompiledAgent

    construct = CompiledAgent.__init__

    def construct_with_split_init(self, *args, **kwargs):
        construct(self, *args, **kwargs)
        self.init = SplitJit(self.init)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CompiledAgent, "__init__", construct_with_split_init)
        yield


@pytest.fixture(autouse=True, scope="module")
def collect_garbage():
    """Frees the module's simulators and programs, which are in reference cycles."""
    yield
    gc.collect()


@pytest.fixture
def subprocess_workers():
    """Opts out of `in_process_workers`, for a test of crashes, signals or import isolation."""


@pytest.fixture(autouse=True)
def in_process_workers(request, monkeypatch, tmp_path_factory):
    """Runs each worker on a thread, unless it needs OpenGL or other settings of its own."""
    start_process, threads = worker_client.start_process, []

    def start_worker(config, connection):
        if config != worker_client.WorkerConfig():
            return start_process(config, connection)
        from tests.in_process_worker import WorkerThread, unload_user_code

        if not any(thread.is_alive() for thread in threads):
            unload_user_code(tmp_path_factory.getbasetemp())
        if not threads:
            request.addfinalizer(lambda: unload_user_code(tmp_path_factory.getbasetemp()))
        threads.append(WorkerThread(connection))
        return threads[-1]

    monkeypatch.setattr(gc, "freeze", lambda: None)  # It would keep this test's garbage.
    # A worker's explicit collections would each scan the JAX caches of all earlier tests.
    monkeypatch.setattr(gc, "collect", lambda generation=2: 0)
    if "subprocess_workers" not in request.fixturenames:
        monkeypatch.setattr(worker_client, "start_process", start_worker)


@pytest.fixture
def toy_physics(monkeypatch):
    """Replaces every task's environment in this process, where the physics is not under test."""
    monkeypatch.setattr(factory, "_load_class", lambda task: Drift)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capfd):
    """Runs `urlb ...` in a directory that holds toy_agents.py."""
    shutil.copy(DATA / "toy_agents.py", tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(line, expect=0):
        result = CliResult(main(shlex.split(line)), *capfd.readouterr())
        assert result.code == expect, result.err
        assert "Traceback" not in result.err
        return result

    return run
