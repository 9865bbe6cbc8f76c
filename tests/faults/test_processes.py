"""Faults, with real processes."""

import contextlib
import os
import random
import re
import signal
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import urlb
from tests import require_program
from tests.faults.support import (
    BENCH,
    SHORT_BENCH,
    get_checkpoint_times,
    list_workers,
    read_outputs,
    start_process,
    wait_until,
)
from tests.faults.test_checkpoints import make_runs
from urlb.benchmark.scheduling import cost
from urlb.benchmark.storage import locks
from urlb.benchmark.worker import resource_estimate


def test_kills_and_interrupts_at_random_moments_leave_outputs_bit_identical(
    run_cli, uninterrupted_outputs
):
    delays = random.Random(100)
    for target_kind, number, code in [
        ("parent", signal.SIGKILL, -signal.SIGKILL),
        ("group", signal.SIGTERM, 130),
        ("workers", signal.SIGKILL, 1),
    ]:
        before = get_checkpoint_times()
        with start_process(f"{BENCH} --jobs 2 --checkpoint-seconds 0.01") as process:
            wait_until(lambda before=before: get_checkpoint_times().items() - before.items())
            time.sleep(delays.uniform(0, 0.1))
            children = list_workers(process)
            if target_kind == "group":
                os.killpg(process.pid, number)
            else:
                for target in children if target_kind == "workers" else [process]:
                    target.send_signal(number)
            assert "Traceback" not in process.communicate()[1]  # Workers hold the pipe too.
            assert process.returncode == code
        assert get_checkpoint_times()
    assert "is at frame" in run_cli(f"{BENCH} --jobs 2").err
    assert read_outputs("results") == uninterrupted_outputs


def test_ctrl_c_saves_a_checkpoint_and_status_follows_the_runs(run_cli):
    line = (  # This one resumes MuJoCo in another process.
        "bench --agent toy_agents.py:LearningAgent --protocol smoke --tasks walker_walk,walker_run "
        "--jobs 1 --set pretrain_frames=4000 snapshot_frames=1000 finetune_frames=1050"
    )
    run_cli(f"{line} --out uninterrupted")
    expected = read_outputs("uninterrupted")
    # Without a signal, the first checkpoint is two minutes away. A background shell ignores it.
    with start_process(line, ["env", "--default-signal=INT"]) as process:
        wait_until(lambda: any(Path("results").glob("*/runs/*/*/*/*/snapshot_1000.safetensors")))
        for worker in (children := list_workers(process)):
            worker.suspend()
        status = urlb.status()
        assert sorted(status.runs["state"]) == ["running", "waiting", "waiting"]
        assert status.seconds_left > 0 and "left." in run_cli("status").out
        os.killpg(process.pid, signal.SIGINT)
        for worker in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.resume()
        assert "resumes from" in process.stderr.read() and process.wait() == 130
    assert get_checkpoint_times() and "Nothing is running" in run_cli("status results").out
    assert "pretrain_walker seed 1 is at frame" in run_cli(line).err
    assert read_outputs("results") == expected and len(expected) == 8
    assert set(urlb.status().runs["state"]) == {"done"}


def test_two_commands_on_one_directory_do_no_run_twice(run_cli, uninterrupted_outputs):
    with start_process(f"{BENCH} --jobs 1") as first, start_process(f"{BENCH} --jobs 1") as second:
        seen = {}
        while first.poll() is None or second.poll() is None:
            for path in Path("results").glob("*/runs/*/*/*/*/record.json"):
                assert seen.setdefault(path, path.read_bytes()) == path.read_bytes()
            for path in Path("results").glob("*/scores.csv"):
                assert pd.read_csv(path)["score"].notna().all()
            time.sleep(0.05)
        assert (first.returncode, second.returncode) == (0, 0)
        assert first.stdout.read() == second.stdout.read()
    assert read_outputs("results") == uninterrupted_outputs


def test_a_crashed_waiting_worker_does_not_fail_a_run_that_another_command_holds(tmp_path):
    [run] = make_runs(tmp_path, "walker_walk")
    with locks.lock_directory(run.directory):
        assert locks.mark_failed([run], "killed", {}) == {}
    assert locks.mark_failed([run], "killed", {})[run.directory].error == "killed"
    assert locks.get_new_result(run).resumable


@pytest.mark.usefixtures("toy_physics")
def test_a_truncated_record_or_snapshot_is_named_and_regenerated(run_cli):
    run_cli(SHORT_BENCH)
    expected, runs = read_outputs("results"), next(Path("results").glob("smoke/runs/*/*"))
    record, snapshot = runs / "walker_walk/seed1/record.json", next(runs.glob("pre*/*/snap*"))
    for path in (record, snapshot):
        path.write_bytes(path.read_bytes()[:-9])
    assert f"{record} is corrupt" in run_cli("status").out
    assert f"{record} is corrupt" in run_cli(f"{SHORT_BENCH} --seeds 2", expect=2).err
    message = run_cli(SHORT_BENCH).err
    assert f"{record} is corrupt" in message and f"{snapshot} is corrupt" in message
    assert read_outputs("results") == expected


@pytest.mark.usefixtures("toy_physics")
def test_a_write_that_exceeds_the_size_limit_is_named_and_loses_nothing(run_cli):
    run_cli(SHORT_BENCH)
    before = read_outputs("results")

    size_limit = [
        require_program("prlimit"),
        "--fsize=1300",
    ]  # A record is the first file to be longer.
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0", "PYTHONDONTWRITEBYTECODE": "1"}
    line = f"{SHORT_BENCH.replace('bench', 'pretrain')} --seeds 1-2"
    with start_process(line, size_limit, env=environment) as process:
        message = process.communicate()[1]
    assert process.returncode == 1 and "Traceback" not in message
    assert re.search(r"File too large: '\S+seed2/record.json'", message)
    assert before.items() <= read_outputs("results").items()
    run_cli(f"{SHORT_BENCH} --seeds 1-2")
    assert pd.read_csv("results/smoke/scores.csv")["status"].tolist() == ["done"] * 2


def test_a_read_only_directory_is_rejected_before_any_work(run_cli):
    Path("results/smoke").mkdir(parents=True, mode=0o555)
    prefix = (
        [require_program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    )
    with start_process(SHORT_BENCH, prefix) as process:
        assert "cannot be written to results/smoke" in process.communicate()[1]
    assert process.returncode == 2


def test_a_dry_run_writes_nothing_and_a_plan_too_large_is_rejected(run_cli, monkeypatch):
    reference_speed = cost.MATMUL_SECONDS, cost.SCALAR_SECONDS
    monkeypatch.setattr(resource_estimate, "_measure_cpu_speed", lambda: reference_speed)
    printed = run_cli("bench --agent cic --protocol lite --seeds 1-3 --dry-run")
    assert re.search(r"cic +finetune +jaco +12 +12 +\d+ min", printed.out)
    assert all(word in printed.err for word in ("45 pending", "estimate", "Memory", "Disk"))
    huge = (
        f"{SHORT_BENCH} --set replay_steps=1000000000 pretrain_frames=1000000000 batch_size=1000000"
    )
    assert "GB of memory" in run_cli(huge, expect=2).err
    assert not Path("results").exists()


def test_an_unstable_simulation_fails_its_run_alone_even_in_a_batch(run_cli):
    Path("unstable.py").write_text(
        "import dataclasses, urlb, urlb.tasks.control.walker\n"
        "from urlb.benchmark.config.suites import SUITES\n"
        "class UnstableWalker(urlb.tasks.control.walker.Walker):\n"
        "    def step_episodes(self, actions, active):\n"
        "        self.batch.qvel[self.steps == 500] = 1e20\n"
        "        return super().step_episodes(actions, active)\n"
        "stand, walk = SUITES['smoke'].tasks[:2]\n"
        "tasks = [stand, dataclasses.replace(walk, environment=UnstableWalker)]\n"
        "SUITE = urlb.Suite(tasks, SUITES['smoke'].protocol)\n"
    )
    line = "bench --agent toy_agents.py:RandomWalkAgent --protocol unstable.py:SUITE --batch-runs 2"
    printed = run_cli(f"{line} --jobs 1", expect=1)
    assert "walker_walk seed 1 failed" in printed.err and "became unstable" in printed.err
    assert "walker_stand seed 1: score" in printed.err and "has no rank: 1 failed" in printed.out
