import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

import urlb
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.reporting.score_files import write_score_files
from urlb.benchmark.scores.readers import reference
from urlb.benchmark.scores.readers.run_records import read_records
from urlb.benchmark.scores.table import BASELINE, to_dataframe
from urlb.benchmark.storage import records

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/baselines.py"))
SHIPPED = SCRIPT["SHIPPED"] / "lite"


@pytest.fixture
def user_runs(run_cli):
    """A user's directory with ddpg's Walker runs at seed 1."""
    for record in SHIPPED.glob("runs/ddpg/*/walker_*/seed1"):
        target = Path("results/lite") / record.relative_to(SHIPPED)
        shutil.copytree(record, target, ignore=shutil.ignore_patterns("metrics.csv"))
    return Path("results/lite")


def test_the_shipped_tables_and_the_readme_follow_from_records_of_todays_lite(tmp_path):
    shutil.copytree(SHIPPED / "runs", tmp_path / "runs")
    write_score_files(tmp_path, source=BASELINE)
    for name in "scores.csv", "by_task.csv", "leaderboard.csv":
        pd.testing.assert_frame_equal(pd.read_csv(SHIPPED / name), pd.read_csv(tmp_path / name))
    runs = SCRIPT["load_shipped_scores"]()
    assert reference.BASELINES_PATH.read_text() == SCRIPT["render_package_file"](runs)
    assert SCRIPT["SECTION"].search(SCRIPT["README"].read_text())[0] == SCRIPT["render_section"](
        runs
    )
    for record in records.load_all(SHIPPED).values():
        expected = SUITES["lite"].protocol.get_stage_fields(record.stage)
        assert record.protocol.fields == expected | {
            "snapshot_frames": [*expected["snapshot_frames"]]
        }


def test_a_users_runs_are_ranked_among_the_baselines_on_their_own_tasks(user_runs):
    ranking = write_score_files(user_runs)
    assert set(ranking["task_set"]) == {"walker"} and ranking["rank"].notna().all()
    assert {("ddpg", "local"), ("ddpg", "baseline")} <= set(
        ranking.groupby(["agent", "source"]).groups
    )
    assert pd.read_csv(user_runs / "scores.csv")["source"].tolist() == ["local"] * 4
    pd.testing.assert_frame_equal(urlb.leaderboard(baselines=True), ranking)


def test_baselines_are_neither_pooled_nor_compared_unasked(user_runs, run_cli):
    write_score_files(user_runs)
    assert urlb.leaderboard()["source"].tolist() == ["local"]
    assert set(urlb.leaderboard(baselines=True, pool=True)["source"]) == {"pooled", "baseline"}
    [verdict] = urlb.compare(user_runs / "leaderboard.csv", user_runs).verdicts
    assert "ddpg in A and ddpg in B have the same IQM" in verdict


def test_baselines_show_without_any_run(run_cli):
    assert "were shipped, not made here" in run_cli("leaderboard --baselines").out


def test_export_keeps_an_earlier_version_until_its_runs_are_repeated(user_runs):
    [version] = (user_runs / "runs/ddpg").iterdir()
    for name, seed in {"repeated": "seed1", "kept": "seed2"}.items():
        shutil.copytree(
            version / "walker_run/seed1", f"shipped/lite/runs/ddpg/{name}/walker_run/{seed}"
        )
    (version / "walker_run/seed1/snapshot_1.safetensors").touch()
    SCRIPT["export_records"](user_runs, Path("shipped"))
    assert {path.name for path in Path("shipped/lite/runs/ddpg").iterdir()} == {
        version.name,
        "kept",
    }
    assert [p.name for p in Path("shipped").rglob("*") if p.is_file()] == ["record.json"] * 5


def test_an_exported_curve_is_plotted_beside_a_users(user_runs, figures, monkeypatch):
    for run in user_runs.glob("runs/*/*/*/seed1"):
        rows = "0,,12.3456\n1000,0.5,\n100000,0.25,500\n"
        (run / "metrics.csv").write_text(f"frame,critic/loss,eval/score\n{rows}")
    SCRIPT["export_records"](user_runs, Path("shipped"))
    runs = to_dataframe(read_records({BASELINE: [Path("shipped/lite")]}))
    Path("baselines.csv").write_text(SCRIPT["render_package_file"](runs))
    shutil.rmtree("shipped")  # An installed package has only that file.
    monkeypatch.setattr(reference, "BASELINES_PATH", Path("baselines.csv"))

    urlb.report(baselines=True)
    assert [line.get_xydata().tolist() for line in figures["lite_curves"].axes[0].lines] == [
        [[0, 12.35], [100_000, 500]],
        [[0, 12.3456], [100_000, 500]],
    ]
    final_iqms = [line.get_ydata()[-1] for line in figures["lite_iqm"].axes[0].lines]
    assert final_iqms == pytest.approx([(500 / 971 + 500 / 799) / 2] * 2)


def test_rank_correlations_leave_out_what_one_table_lacks():
    def make_means(rows, source):
        tasks = "walker_run", "quadruped_run", "jaco_reach_top_left", "jaco_reach_top_right"
        cells = [
            (a, t, x, source) for a, xs in rows.items() for t, x in zip(tasks, xs, strict=False)
        ]
        return pd.DataFrame(cells, columns=["agent", "task", "normalized_mean", "source"])

    measured = {"a": [1, 3, 1, 90], "b": [2, 2, 3, 0], "c": [6, 1, 2, 0], "failed": [None, 9, 9, 9]}
    published = {
        "a": [1, 1, 1],
        "b": [2, 2, 2],
        "c": [3, 3, 3],
        "failed": [0, 0, 0],
        "d": [4, 4, 4],
    }
    agents, correlations = SCRIPT["compute_correlations"](
        make_means(measured, ""), make_means(published, "paper")
    )
    # 1 - 6 (sum of squared differences in rank) / 24
    assert agents == ["a", "b", "c"]
    assert correlations == pytest.approx(
        {"all tasks": 1, "walker": 1, "quadruped": -1, "jaco": 0.5}
    )


def test_each_protocol_has_its_own_baselines_and_versions_are_never_pooled(user_runs, monkeypatch):
    shipped = pd.read_csv(reference.BASELINES_PATH).query("agent == 'ddpg' and protocol == 'lite'")
    earlier = shipped.assign(agent="ddpg@0123abcd", code="0123abcd")
    variant = shipped.assign(protocol="urlb+precision=bfloat16")
    pd.concat([shipped, earlier, variant]).to_csv("baselines.csv", index=False)
    monkeypatch.setattr(reference, "BASELINES_PATH", Path("baselines.csv"))
    assert write_score_files(user_runs).sort_values(["source", "agent"])[
        ["agent", "protocol", "seeds"]
    ].to_numpy().tolist() == [
        ["ddpg", "lite", 3],
        ["ddpg@0123abcd", "lite", 3],
        ["ddpg", "lite", 1],
    ]
    scores = shipped[["agent", "task", "seed", "score"]]
    ranking = urlb.leaderboard(scores, assign_protocol="urlb+precision=bfloat16", baselines=True)
    assert set(ranking["protocol"]) == {"urlb+precision=bfloat16"}
    assert sorted(ranking["source"]) == ["baseline", "dataframe:1"]


def test_each_protocol_has_a_table_in_the_readmes_section():
    lite = SCRIPT["load_shipped_scores"]().query("protocol == 'lite'")
    ddpg = lite.query("agent == 'ddpg'")
    extra = ddpg.query("task == 'walker_run'").assign(task="cheetah_run", domain="cheetah")
    runs = [lite, ddpg.assign(protocol="urlb"), extra.assign(protocol="lite-extra")]
    section = SCRIPT["render_section"](pd.concat(runs))
    assert re.findall(r"Protocol ([\w-]+)", section) == ["lite", "lite-extra", "urlb"]
    assert section.count("Spearman") == section.count("maximum return") == 1
