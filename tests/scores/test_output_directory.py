"""Planned runs that have no record, and scores that have no run."""

import errno
import shutil
from pathlib import Path

import pandas as pd
import pytest

import urlb
from tests import DATA
from urlb.benchmark.scheduling.progress import ProgressReporter

BENCH = "bench --agent toy_agents.py:RandomWalkAgent --protocol smoke --tasks walker_walk"


@pytest.mark.usefixtures("toy_physics")
def test_a_planned_seed_is_missing_until_it_has_a_record(run_cli, monkeypatch, figures):
    run_cli(f"{BENCH} --out expected")
    shutil.copytree("expected", "results")

    def fail_on_full_disk(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ProgressReporter, "__enter__", fail_on_full_disk)
        run_cli(f"{BENCH} --seeds 1-2", expect=1)
    for path in "results", "results/smoke/scores.csv":
        [row] = urlb.leaderboard(path).to_dict("records")
        assert pd.isna(row["rank"]) and (row["seeds"], row["missing"], row["failed"]) == (2, 1, 0)
    run_cli("compare expected results --fail-on-regression", expect=1)
    run_cli("compare expected results --fail-on-regression --seeds 1")
    [finished] = Path("results").rglob("walker_walk/seed1/metrics.csv")
    unfinished = finished.parents[1] / "seed2/metrics.csv"
    unfinished.parent.mkdir(exist_ok=True)
    unfinished.write_text("frame,critic/loss\n1000,3\n")
    assert "Fine-tuning runs: 1 finished, 1 unfinished." in urlb.report().read_text()
    [axes] = figures["smoke_metrics_walker_walk"].axes
    assert axes.lines[0].get_xydata().tolist() == [[1000, 3]]

    run_cli(f"{BENCH} --seeds 1-2")
    assert urlb.leaderboard()[["rank", "seeds"]].to_numpy().tolist() == [[1, 2]]
    assert not Path("results/smoke/planned.json").exists()


@pytest.mark.usefixtures("toy_physics")
def test_bench_loses_no_score_that_has_no_record(run_cli):
    path = Path("results/smoke/scores.csv")
    path.parent.mkdir(parents=True)
    content = "agent,task,seed,score\nmine,walker_walk,1,131.7\n"
    path.write_text(content)
    assert "would overwrite its scores" in run_cli(BENCH, expect=2).err
    assert [*Path("results").rglob("*.*")] == [path] and path.read_text() == content

    Path("results/smoke/runs").mkdir()
    assert "had scores without a record" in run_cli(BENCH).err
    assert "without a record" not in run_cli(BENCH).err
    assert [backup.read_text() for backup in path.parent.glob("scores-*.csv")] == [content]


@pytest.mark.parametrize("nested", ["results/copy", "results/smoke+hidden_dim=4/old/results"])
def test_a_nested_output_directory_is_its_own_source(run_cli, nested):
    for path in "results", nested:
        shutil.copytree(DATA / "format1", path)
    assert sorted(urlb.leaderboard()["source"]) == [f"folder:{nested}", "local"]
    Path(nested, ".urlbignore").touch()
    assert urlb.leaderboard()["source"].tolist() == ["local"]
