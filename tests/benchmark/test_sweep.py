"""`--sweep`: its grid, its plan, its table and the winner's command."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import urlb
from tests import DATA
from urlb.benchmark.config import overrides

AGENT = "toy_agents.py:RandomWalkAgent"
SUITE = f"{DATA}/format1_project/my_suite.py:SUITE"
BENCH = f"bench --agent {AGENT} --protocol {SUITE} --jobs 1"


def test_a_sweep_shares_pretraining_resumes_and_selects_the_best_combination(run_cli):
    line = f"{BENCH} --sweep agent.gain=0.25,-0.5 finetune_from=150,200"
    result = run_cli(line)
    assert "0 finished, 5 pending" in result.err  # One pretraining run serves all four.
    assert "+finetune_from=150+snapshot_frames=150,200): score" in result.err
    assert "not a benchmark ranking" in result.out
    assert Path("results/sweep_pretraining.pdf").read_bytes().startswith(b"%PDF")

    expected = {}
    for path in Path("results").glob("*/runs/*/*/line_reach/seed1/record.json"):
        record = json.loads(path.read_text())
        start_frame = record["protocol"]["fields"]["finetune_from"] or 200
        key = record["agent"]["fields"]["gain"], start_frame
        expected[key] = record["result"]["score"] / record["expert_score"]
    assert len(set(expected.values())) == 4
    table = pd.read_csv("results/sweep.csv", index_col=["agent.gain", "finetune_from"])
    assert table["iqm"].to_dict() == pytest.approx(expected)
    gain, start_frame = max(expected, key=expected.get)
    assert table.index[table["selected"]].tolist() == [(gain, start_frame)] == [table.index[0]]

    program, *arguments = shlex.split(result.out.splitlines()[-1])
    assert program == "urlb" and "--seeds 2-4 --out results/winner" in " ".join(arguments)
    plan = run_cli(f"{shlex.join(arguments)} --dry-run")
    suffix = "+finetune_from=150+snapshot_frames=150" if start_frame == 150 else ""
    assert f"Protocol {table['protocol'].iloc[0].partition('+')[0]}{suffix} on" in plan.err
    assert f"{table['name'].iloc[0]} " in plan.out

    run_cli(f"{BENCH} --seeds 2 --set snapshot_frames=150,200 agent.gain=0.25")
    again = run_cli(line)
    assert "5 finished, 0 pending" in again.err
    assert again.out == result.out.replace("--seeds 2-4", "--seeds 3-5")


def test_a_failed_combination_has_no_score_and_cannot_win(run_cli):
    summary = urlb.bench(
        AGENT, protocol="smoke", tasks="walker_stand", jobs=1,
        set={"pretrain_frames": 0, "finetune_frames": 1050},
        sweep={"agent.failure": ["raise", "none"]},
    )  # fmt: skip
    table = summary.sweep.table
    assert table[["agent.failure", "failed", "selected"]].to_numpy().tolist() == [
        ["none", 0, True],
        ["raise", 1, False],
    ]
    assert table["iqm"].isna().tolist() == [False, True]
    assert summary.sweep.command.endswith("finetune_frames=1050 agent.failure=none")


def test_combinations_of_other_settings_never_share_a_batch(run_cli):
    sweep = {"agent.rate": [0.1, "0.1", 0.2], "n_step": range(1, 3)}
    with pytest.warns(UserWarning, match="n_step has no effect"):
        plan = urlb.pretrain(
            AGENT, protocol="smoke", tasks="walker", seeds="1-3", batch_runs=64,
            sweep=sweep, dry_run=True,
        ).plan  # fmt: skip
    assert (plan["runs"].sum(), plan["batches"].sum()) == (12, 4)


def test_commas_in_parentheses_belong_to_a_tuple():
    grid = overrides.parse_grid({"a": "(1,2), (3,)", "b": "x,y"})
    assert grid == {"a": ["(1,2)", "(3,)"], "b": ["x", "y"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sweep batch_size", "takes KEY=VALUE"),
        ("--sweep batch_size=8,", "needs a list of values"),
        ("--sweep batch_size=8,many", "batch_size=many"),
        ("--sweep agent.rates=1,2", "Did you mean 'agent.rate'"),
        ("--sweep finetune_from=150,400", "at most pretrain_frames (200)"),
        ("--sweep n_step=1,2 --set n_step=3", "both --set and --sweep"),
        ("--sweep n_step=1,2 --name mine", "cannot be used with --name"),
        ("--sweep " + " ".join(f"{key}=1,2" for key in "abcdefghij"), "limit of 1000"),
    ],
)
def test_a_bad_grid_is_rejected_before_any_work(run_cli, options, message):
    assert message in run_cli(f"{BENCH} {options}", expect=2).err
    assert not Path("results").exists()
