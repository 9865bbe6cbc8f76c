"""The GPU process model, on a CPU: several groups train on threads of one worker process."""

import signal
from pathlib import Path

import psutil
import pytest

from tests.faults.support import BENCH, SLOW_SUITE, get_checkpoint_times, read_outputs
from urlb.benchmark.scheduling import capacity
from urlb.benchmark.scheduling.progress import ProgressReporter
from urlb.benchmark.worker import egl
from urlb.benchmark.worker_client import get_cuda_device

TWO_GROUPS = f"--protocol {SLOW_SUITE} --tasks drift_far --jobs 2 --set pretrain_frames=0"


@pytest.fixture(autouse=True)
def share_one_process(subprocess_workers, monkeypatch):
    monkeypatch.setattr(capacity.Capacity, "count_processes", lambda self, jobs: 1)


def get_workers():
    return [p for p in psutil.Process().children() if "worker.server" in " ".join(p.cmdline())]


def call_when_two_groups_train(monkeypatch, function, min_frames=0):
    """Calls `function` once, when two unfinished groups have reached `min_frames`."""
    update_progress, pending = ProgressReporter.update_progress, [function]
    started_groups = set()

    def on_progress(reporter, group, frames):
        update_progress(reporter, group, frames)
        if frames >= min_frames:
            started_groups.add(group)
        if len(started_groups & reporter._running.keys()) == 2 and pending:
            pending.pop()()

    monkeypatch.setattr(ProgressReporter, "update_progress", on_progress)
    return pending


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_concurrent_groups_survive_a_signal_and_match_separate_processes(
    run_cli, uninterrupted_outputs, monkeypatch, signal_number
):
    def send_signal():
        [worker] = get_workers()
        worker.send_signal(signal_number)

    pending = call_when_two_groups_train(monkeypatch, send_signal)
    printed = run_cli(f"{BENCH} --jobs 2")
    assert not pending and read_outputs("results") == uninterrupted_outputs
    assert ("one at a time" in printed.err) == (signal_number == signal.SIGKILL)


def test_every_group_saves_a_checkpoint_when_the_parent_disconnects(run_cli, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    call_when_two_groups_train(monkeypatch, interrupt, min_frames=1)
    line = f"bench --agent toy_agents.py:LearningAgent --seeds 1-2 {TWO_GROUPS}"
    run_cli(f"{line} finetune_frames=1000000", expect=130)
    assert len(get_checkpoint_times()) == 2


def test_a_crash_fails_only_the_group_that_caused_it(run_cli):
    Path("crashing.py").write_text(
        "import dataclasses, os, urlb\n"
        "from urlb.benchmark.config.suites import SUITES\n"
        "from urlb.tasks import Domain, Episodic, Task\n"
        "class Line(Episodic):\n"
        "    def begin(self):\n"
        "        return [0.0]\n"
        "    def advance(self, action):\n"
        "        if self.task.name == 'line_crash' and self.steps == 5:\n"
        "            os._exit(7)\n"
        "        return [0.0], 1.0, False\n"
        "tasks = [Task(Domain('line', 1, 1, 10), goal, 10, Line) for goal in ('crash', 'ok')]\n"
        "SUITE = urlb.Suite(tasks, SUITES['smoke'].protocol)\n"
    )
    line = "bench --agent toy_agents.py:RandomWalkAgent --protocol crashing.py:SUITE --jobs 2"
    printed = run_cli(f"{line} --set pretrain_frames=0", expect=1)
    assert "line_crash seed 1 failed: the worker process exited with code 7" in printed.err
    assert "line_ok seed 1: score 10.0" in printed.err


def test_each_gpu_gets_one_process_that_sees_only_that_gpu(run_cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-8a")
    hardware = {"backend": "gpu", "device": "test", "device_memory": 10**10}
    monkeypatch.setattr(
        capacity, "detect_local_capacity", lambda _: capacity.Capacity(hardware, 2, 10**11, 2, 6)
    )
    monkeypatch.setattr(capacity.Capacity, "count_processes", lambda self, jobs: 2)
    visible = set()

    def record_devices(*_):
        visible.add(tuple(sorted(w.environ()["CUDA_VISIBLE_DEVICES"] for w in get_workers())))

    monkeypatch.setattr(ProgressReporter, "update_progress", record_devices)
    run_cli(f"bench --agent toy_agents.py:RandomWalkAgent --seeds 1-2 {TWO_GROUPS}")
    assert visible == {("5", "GPU-8a")}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert get_cuda_device(1) == "1"


@pytest.mark.parametrize(
    ("cuda_ids", "visible", "expected"),
    [
        ([2, 0, 1, None], "1", 2),
        ([2, 0, 1, None], "", 1),
        ([None, None, 0], "1", 2),
        ([None, 0], "GPU-8a", 1),
        ([None], "0", None),
    ],
)
def test_the_egl_device_is_the_first_visible_gpu(cuda_ids, visible, expected):
    assert egl.find_device_index(cuda_ids, visible) == expected
