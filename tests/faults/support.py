"""Real `urlb` processes, and what their results must equal."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

from tests import DATA
from urlb.benchmark.storage import snapshots

SLOW_SUITE = f"{DATA}/toy_suite.py:SLOW_SUITE"
BENCH = f"bench --agent toy_agents.py:LearningAgent --protocol {SLOW_SUITE}"
SHORT_BENCH = "bench --agent toy_agents.py:RandomWalkAgent --protocol smoke --tasks walker_walk"


@contextlib.contextmanager
def start_process(line, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "urlb", *line.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.05)
    return result


def list_workers(process):
    return psutil.Process(process.pid).children()


def get_checkpoint_times(out="results"):
    outputs = {}
    for path in Path(out).glob("*/runs/*/*/*/*/checkpoint.safetensors"):
        with contextlib.suppress(FileNotFoundError):
            outputs[path] = path.stat().st_mtime_ns
    return outputs


def read_outputs(out):
    """Returns every score, metric and weight checksum, by path."""
    outputs = {}
    for path in Path(out).glob("*/**/*.*"):
        name = str(path.relative_to(out))
        if path.name in ("scores.csv", "metrics.csv"):
            outputs[name] = (
                pd.read_csv(path, dtype=str).drop(columns="seconds", errors="ignore").to_csv()
            )
        elif path.suffix in (".safetensors", ".partial"):
            outputs[name] = snapshots.load(path)[0].checksum
    return outputs
