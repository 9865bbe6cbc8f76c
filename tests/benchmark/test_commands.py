"""The commands, as a user runs them."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import urlb
from tests import DATA
from urlb.benchmark import worker_client
from urlb.benchmark.worker_client import start_process

RANDOM_WALK = "--agent toy_agents.py:RandomWalkAgent --protocol smoke"
WALK = f"{RANDOM_WALK} --tasks walker_walk"


def read_table(name, protocol="smoke"):
    return pd.read_csv(f"results/{protocol}/{name}.csv")


def get_run_file_times():
    return {p: p.stat().st_mtime_ns for p in Path("results").glob("*/runs/**/*") if p.is_file()}


def read_record(subject):
    [path] = Path("results").glob(f"**/{subject}/seed1/record.json")
    return json.loads(path.read_text())


def test_more_seeds_and_agents_join_one_leaderboard_and_finished_runs_are_skipped(run_cli):
    first = run_cli(f"bench {WALK}")
    assert "2 pending" in first.err and "estimate" in first.err
    assert "Only urlb scores compare" in first.out
    before = get_run_file_times()
    assert "2 finished, 0 pending" in run_cli(f"bench {WALK}").err
    assert get_run_file_times() == before

    assert "2 finished, 2 pending" in run_cli(f"bench {WALK} --seeds 1-2").err
    output = run_cli("bench --agent ddpg --protocol smoke --tasks walker_walk").out
    assert before.items() <= get_run_file_times().items()
    scores, ranking = read_table("scores"), read_table("leaderboard").set_index("agent")
    assert scores["normalized_score"].tolist() == pytest.approx((scores["score"] / 971).tolist())
    assert ranking["seeds"].to_dict() == {"ddpg": 1, "toy_agents.RandomWalkAgent": 2}
    assert sorted(ranking["rank"]) == [1, 2] and len(read_table("by_task")) == 2
    assert f"{ranking['iqm']['ddpg']:.3f}" in output
    assert not list(Path("results").glob("**/ddpg/*/pretrain_*"))
    assert (
        run_cli("leaderboard --format csv").out == Path("results/smoke/leaderboard.csv").read_text()
    )
    pd.testing.assert_frame_equal(
        urlb.leaderboard("results/smoke")[["agent", "iqm"]],
        read_table("leaderboard")[["agent", "iqm"]],
    )


@pytest.mark.usefixtures("toy_physics")
def test_the_stages_run_separately_give_the_scores_of_bench_at_any_number_of_jobs(run_cli):
    options = {"protocol": "smoke", "tasks": ["walker_walk", "walker_run"], "seeds": range(1, 3)}
    together = urlb.bench("toy_agents.py:RandomWalkAgent", out="together", jobs=2, **options)
    assert "has not finished" in run_cli(f"finetune {WALK}", expect=2).err
    pretrained = urlb.pretrain("toy_agents.py:RandomWalkAgent", jobs=1, **options)
    apart = urlb.finetune("toy_agents.py:RandomWalkAgent", jobs=1, **options)
    assert (len(pretrained.snapshots), len(apart.snapshots), apart.failures) == (2, 4, {})
    assert (apart.folder / "scores.csv").read_text() == (together.folder / "scores.csv").read_text()
    both = pd.read_csv(io.StringIO(run_cli("leaderboard results together --format csv").out))
    assert both[["source", "seeds"]].to_numpy().tolist() == [
        ["folder:results", 2],
        ["folder:together", 2],
    ]


@pytest.mark.usefixtures("toy_physics")
def test_variants_get_their_own_names_and_share_what_pretraining_they_can(run_cli):
    base = f"bench {WALK} --set snapshot_frames=1500"
    run_cli(base)
    assert "1 pending" in run_cli(f"{base} finetune_from=1500 --set agent.gain=2").err
    early = read_table("scores", "smoke+finetune_from=1500+snapshot_frames=1500")
    assert early["agent"].tolist() == ["toy_agents.RandomWalkAgent+gain=2.0"]
    assert "2 pending" in run_cli(f"{base} agent.rate=0.1 --name quick").err
    assert read_table("scores", "smoke+snapshot_frames=1500")["agent"].tolist() == [
        "quick",
        "toy_agents.RandomWalkAgent",
    ]
    assert "rate=0.1, not 0.2" in run_cli(f"{base} agent.rate=0.2 --name quick", expect=2).err

    run_cli(f"{base} finetune_frames=1500 --name short")
    assert read_table("scores", "short")["protocol"].tolist() == ["short"]
    assert (
        "already stands for" in run_cli(f"{base} finetune_frames=1550 --name short", expect=2).err
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bench --agent cci", "Did you mean 'cic'"),
        ("bench --agent cic --tasks walker_wlk", "Did you mean 'walker_walk'"),
        ("bench --agent cic --protocol light", "Did you mean 'lite'"),
        ("bench --agent cic --set knn_k=3", "Did you mean 'agent.knn_k'"),
        ("bench --agent cic,ddpg --set agent.knn_k=3", "Agent ddpg: Unknown --set key"),
        ("bench --agent cic --jobs 0", "--jobs"),
        ("bench --agent cic --out toy_agents.py", "cannot be written to toy_agents.py"),
        ("pretrain --agent ddpg", "from scratch"),
        ("finetune --agent cic --snapshot nowhere", "no snapshot file at nowhere"),
        ("finetune --agent cic --snapshot toy_agents.py", "not a snapshot"),
        ("leaderboard", "no fine-tuning runs in results"),
    ],
)
def test_bad_input_is_rejected_before_anything_is_written(run_cli, arguments, cause):
    assert cause in run_cli(arguments, expect=2).err
    assert not Path("results").exists()


@pytest.mark.usefixtures("toy_physics")
def test_only_the_right_snapshot_starts_a_fine_tuning_run(run_cli):
    path = Path(run_cli(f"pretrain {RANDOM_WALK} --tasks walker").out.strip())
    line = f"finetune --agent toy_agents.py:RandomWalkAgent --snapshot {path}"
    for arguments, cause in [
        ("--tasks jaco", "is for walker"),
        ("--seeds 2", "is from seed 1, not 2"),
        ("--protocol lite", "another protocol: smoke, not lite"),
        ("--set agent.rate=1", "another agent: rate=0.01, not 1.0"),
    ]:
        assert cause in run_cli(f"{line} {arguments}", expect=2).err
    run_cli(f"{line} --out elsewhere")
    assert len(pd.read_csv("elsewhere/smoke/scores.csv")) == 4

    content = path.read_bytes()
    for corrupt in (content[:-9], content[:-1] + bytes([content[-1] ^ 1])):
        path.write_bytes(corrupt)
        assert f"{path} is corrupt" in run_cli(f"finetune {WALK}", expect=2).err
    path.unlink()
    assert f"{path} is missing" in run_cli(f"finetune {WALK}", expect=2).err
    assert not Path("results/smoke/scores.csv").exists()


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("raise", "RuntimeError: [red]injected error"),
        ("nan", "NaN at frame 1550"),
        ("die", "ended by SIGKILL"),
    ],
)
def test_a_failed_run_is_recorded_with_its_cause_and_the_others_continue(
    run_cli, toy_physics, monkeypatch, failure, cause
):
    if failure == "die":  # It kills the process that it runs in.
        monkeypatch.setattr(worker_client, "start_process", start_process)
    line = f"bench {RANDOM_WALK} --tasks walker_walk,quadruped_walk --jobs 1"
    printed = run_cli(f"{line} --set agent.failure={failure}", expect=1)
    assert cause in printed.err and "has no rank: 1 failed" in printed.out
    assert cause in read_record("pretrain_walker")["result"]["error"]
    assert cause in read_record("walker_walk")["result"]["error"]
    scores = read_table("scores")
    assert scores["status"].tolist() == ["failed", "done"]
    assert scores["score"].isna().tolist() == [True, False]
    assert read_table("leaderboard")[["rank", "iqm"]].isna().all(axis=None)


@pytest.mark.filterwarnings("ignore:.*another version")
def test_results_of_format_1_open(run_cli):
    shutil.copytree(DATA / "format1", "results")
    [row] = urlb.leaderboard().to_dict("records")
    stored = read_record("walker_walk")
    assert (row["agent"].partition("@")[0], row["iqm"]) == (
        "cic+skill_dim=4",
        stored["result"]["score"] / 971,
    )
    for path in Path("results").glob("**/*.safetensors"):
        assert urlb.load_policy(path)([0.0] * 24).shape == (6,)

    [path] = Path("results").glob("**/walker_walk/seed1/record.json")
    shutil.copytree(path.parents[5], "results/backup")
    assert "record the same run" in run_cli("leaderboard", expect=2).err
    other = Path("results/backup").rename("backup") / path.relative_to(path.parents[5])
    other.write_text(path.read_text().replace('"n_step": 3', '"n_step": 1'))
    assert "n_step=3, not 1" in run_cli("leaderboard results backup", expect=2).err

    path.write_text(json.dumps(stored | {"format": 2}))
    assert "has format 2" in run_cli("leaderboard", expect=2).err
    path.write_text(json.dumps(stored)[:-20])
    assert f"{path} is corrupt" in run_cli("leaderboard", expect=2).err


def test_list_shows_agents_tasks_and_fields(run_cli):
    output = run_cli("list").out
    assert all(word in output for word in ("moss", "knn_k=16", "quadruped_jump", "block_updates"))
