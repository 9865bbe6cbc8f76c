"""`--wandb` with the real library, offline."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests.faults.test_checkpoints import make_runs
from urlb.benchmark.config.messages import StartUploadRequest
from urlb.benchmark.storage import records
from urlb.benchmark.worker import wandb_uploader

BENCH = "bench --agent toy_agents.py:RandomWalkAgent --protocol smoke --tasks walker_walk"
BLOCK_BYTES, HEADER_BYTES = 32768, 7


@pytest.fixture(autouse=True)
def offline(subprocess_workers, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))


def read_messages(path):
    """Those of a .wandb file, which is a LevelDB log."""
    content, offset, parts = path.read_bytes(), HEADER_BYTES, b""
    while offset + HEADER_BYTES <= len(content):
        size, kind = int.from_bytes(content[offset + 4 : offset + 6], "little"), content[offset + 6]
        offset += HEADER_BYTES + size
        parts += content[offset - size : offset]
        if kind in (1, 4):  # Whole, or the last piece
            yield Record.FromString(parts)
            parts = b""
        if -offset % BLOCK_BYTES < HEADER_BYTES:
            offset += -offset % BLOCK_BYTES


def decode_values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_a_failure_costs_no_run_and_the_same_command_sends_everything_once(run_cli, monkeypatch):
    Path("broken").mkdir()
    Path("broken/wandb.py").write_text("raise OSError('injected error')")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path("broken").resolve()), prepend=os.pathsep)
        assert (
            "wandb failed, and training continues: injected error"
            in run_cli(f"{BENCH} --wandb mine").err
        )
    [score] = pd.read_csv("results/smoke/scores.csv")["score"]
    assert not Path("results/wandb").exists()

    assert "did not receive" not in run_cli(f"{BENCH} --seeds 1-2 --wandb mine").err
    logs = [list(read_messages(path)) for path in Path("results/wandb").glob("offline*/*.wandb")]
    runs = {m.run.display_name: (m.run, log) for log in logs for m in log if m.HasField("run")}
    assert len(logs) == len(runs) == 5
    run, log = runs["toy_agents.RandomWalkAgent walker_walk seed 1"]
    assert (run.project, run.run_group, run.job_type) == (
        "mine",
        "toy_agents.RandomWalkAgent",
        "walker_walk",
    )
    assert decode_values(run.config.update)["agent"]["fields"]["rate"] == 0.01
    history = [decode_values(m.history.item) for m in log if m.HasField("history")]
    assert [row["frame"] for row in history] == [1000, 2000]
    assert history[-1]["eval/score"] == pytest.approx(score)
    [table] = Path("results/wandb").glob("offline*/files/media/table/*.json")
    assert json.loads(table.read_text())["data"][0][:2] == [1, "toy_agents.RandomWalkAgent"]

    run_cli(f"{BENCH} --wandb mine")
    assert len(list(Path("results/wandb").glob("offline*"))) == 6  # Only the table again


def test_a_resumed_run_keeps_its_wandb_id_until_it_finishes(tmp_path, monkeypatch):
    [run] = make_runs(tmp_path, "walker_walk")
    run.directory.mkdir(parents=True)
    for frame in (1000, 2000):
        uploader = wandb_uploader.Uploader(StartUploadRequest("mine", tmp_path, [], [run]))
        with (run.directory / "metrics.csv").open("a") as file:
            file.write("frame\n" * (frame == 1000) + f"{frame}\n")
        if frame == 2000:
            records.save(run, records.RunResult("done", score=1.0), {})
        uploader.start()
        assert uploader.finish([])
    logs = list(tmp_path.glob("wandb/offline*/*.wandb"))
    assert (
        len({m.run.run_id for path in logs for m in read_messages(path) if m.HasField("run")}) == 1
    )
    assert not (run.directory / wandb_uploader.RUN_ID_FILENAME).exists()


def test_a_bad_project_name_is_rejected_first(run_cli):
    assert "WANDB_ENTITY" in run_cli(f"{BENCH} --wandb team/project", expect=2).err
    assert not Path("results").exists()
