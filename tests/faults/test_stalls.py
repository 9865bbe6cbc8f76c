"""A run that makes no progress is reported, and does not outlive its command."""

import signal
import threading
from pathlib import Path

import jax
import psutil

import urlb
from tests.faults.support import list_workers, start_process, wait_until
from tests.faults.test_checkpoints import make_runs
from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.storage import locks
from urlb.benchmark.worker import handlers, watchdog

ENDLESS_AGENT = """
import jax, jax.numpy as jnp
from toy_agents import RandomWalkAgent
from urlb.benchmark.config import messages
from urlb.benchmark.worker import watchdog

watchdog.STALL_TIMEOUT_SECONDS, messages.STOP_TIMEOUT_SECONDS = 3, 1

class Endless(RandomWalkAgent):
    def update(self, state, key, replay, context):
        return jax.lax.while_loop(lambda x: x[0] < 100, jnp.sin, state), {}
"""


def test_a_stalled_run_is_reported_and_its_worker_ends_with_the_command(run_cli):
    Path("endless.py").write_text(ENDLESS_AGENT)
    line = "pretrain --agent endless.py:Endless --protocol smoke --tasks walker"
    with start_process(line) as process:
        assert any("pretrain_walker seed 1 has stalled" in text for text in process.stderr)
        [worker] = list_workers(process)
        wait_until(lambda: "and has stalled" in run_cli("status").out)
        with start_process(line) as second:
            assert any(f"waiting for process {worker.pid} on" in text for text in second.stderr)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130 and not psutil.pid_exists(worker.pid)
    assert urlb.status().runs["state"].tolist() == ["waiting"]


def test_an_endless_loop_while_tracing_is_reported(run_cli):
    source = ENDLESS_AGENT.replace("        return jax.lax", "        while True: pass\n        #")
    Path("endless.py").write_text(source)
    with start_process("bench --agent endless.py:Endless --protocol smoke") as process:
        assert any(
            "tasks has stalled" in text and "endless.py:11" in text for text in process.stderr
        )


def test_compilation_is_not_a_stall(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_TIMEOUT_SECONDS", 10)
    now, warnings, checked_threads = [0], [], []
    monkeypatch.setattr(watchdog.time, "monotonic", lambda: now[0])
    handlers.get_hardware()
    [run] = make_runs(tmp_path, "walker_walk")
    run.directory.mkdir(parents=True)
    monitor = watchdog.Watchdog(RunGroup([run]), warnings.append)

    def check_during_compilation(event, *_, **__):
        if event == watchdog.COMPILE_EVENT:
            now[0] += 100
            monitor.report_if_stalled()
            checked_threads.append(threading.current_thread())

    jax.monitoring.register_scalar_listener(check_during_compilation)
    try:
        jax.jit(lambda x: x + 1)(1.0)
    finally:
        jax.monitoring.unregister_scalar_listener(check_during_compilation)
    assert checked_threads and not warnings
    now[0] += 11
    monitor.report_if_stalled()
    assert len(warnings) == 1 and locks.is_stalled(run.directory)
    monitor.record_heartbeat()
    assert not locks.is_stalled(run.directory)
