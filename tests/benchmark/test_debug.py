"""`--debug`. tests/test_tutorial.py runs pdb itself."""

import sys
import threading
from pathlib import Path

import jax
import pytest

import urlb
from tests import DATA

SOURCE = """\
from dataclasses import dataclass

from toy_agents import RandomWalkAgent


@dataclass(frozen=True)
class Paused(RandomWalkAgent):
    def update(self, state, key, replay, context):
        breakpoint()
        return state, {"marker": 1.0}
"""
AGENT = "paused.py:Paused"
SUITE = f"{DATA}/format1_project/my_suite.py:SUITE"


class DebuggerQuit(Exception):
    pass


@pytest.fixture(autouse=True)
def agent_file(run_cli):
    Path("paused.py").write_text(SOURCE)


def test_the_first_stop_is_on_the_calling_thread_and_has_values(monkeypatch):
    def stop():
        step = int(sys._getframe(1).f_locals["context"].step)
        raise DebuggerQuit(step, threading.current_thread())

    monkeypatch.setattr(sys, "breakpointhook", stop)
    with jax.disable_jit(), pytest.raises(DebuggerQuit) as quit_info:
        urlb.bench(AGENT, protocol=SUITE, debug=True)
    assert quit_info.value.args == (150, threading.current_thread())  # Warm-up and one block


def test_it_keeps_no_result_and_sees_edits(run_cli, monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: None)
    result = run_cli(f"bench --agent {AGENT} --protocol {SUITE} --debug")
    assert "pretrain_line seed 1" in result.err and "line_reach seed 1" in result.err
    assert result.err.count("marker=1") == 2 and not result.out
    Path("paused.py").write_text(SOURCE.replace("1.0", "2.0"))
    assert "marker=2" in run_cli(f"pretrain --agent {AGENT} --protocol {SUITE} --debug").err
    assert {path.name for path in Path().iterdir()} == {"paused.py", "toy_agents.py"}


def test_finetuning_repeats_a_finished_run_and_leaves_the_output_directory_unchanged(run_cli):
    options = f"--agent toy_agents.py:RandomWalkAgent --protocol {SUITE}"
    summary = urlb.bench("toy_agents.py:RandomWalkAgent", protocol=SUITE)
    before = {path: path.stat().st_mtime_ns for path in Path("results").rglob("*")}
    [score] = urlb.leaderboard(summary.folder, by_task=True)["mean"]
    assert f"eval/score={score:.4g}" in run_cli(f"finetune {options} --debug").err
    assert {path: path.stat().st_mtime_ns for path in Path("results").rglob("*")} == before


def test_a_breakpoint_in_a_worker_names_its_line_and_the_option(run_cli, subprocess_workers):
    line = f"pretrain --agent {AGENT} --protocol {SUITE}"
    assert "paused.py:9: RuntimeError: breakpoint() needs --debug" in run_cli(line, expect=1).err


def test_options_that_need_a_worker_process_are_rejected(run_cli):
    result = run_cli(f"bench --agent {AGENT} --debug --on ray", expect=2)
    assert "--debug cannot be used with --on" in result.err
