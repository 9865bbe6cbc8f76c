import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import urlb
from tests import DATA
from urlb.benchmark.reporting.render import render_csv


def save_scaled(sample, name, factor, **columns):
    sample.assign(score=sample["score"] * factor, **columns).to_csv(name, index=False)


def get_measures(comparison, agent):
    return comparison.table[comparison.table["agent_a"] == agent].set_index("measure")


def test_two_agents_match_the_reference_figures(sample, run_cli):
    comparison = urlb.compare("beta", "alpha", results="scores.csv")
    table = get_measures(comparison, "beta")
    assert table.loc["probability_of_improvement", "b"] == pytest.approx(0.5370, abs=5e-5)
    assert table.loc["iqm", "change"] == pytest.approx(0.6998 - 0.6892, abs=1e-4)
    assert table.loc["iqm", "low"] < 0 < table.loc["iqm", "high"]
    assert table.loc["rank", ["a", "b", "change"]].tolist() == [2, 1, -1]
    assert table.loc["walker_stand", "b"] == pytest.approx((733.2 + 682.5 + 834.5) / 3 / 984)
    assert len(table) == 3 + 3 + 12
    assert comparison.verdicts[0].startswith("Not significant: alpha is ahead")
    run_cli("compare alpha beta --results scores.csv --fail-on-regression")


def test_only_a_significant_decrease_fails_the_gate(sample, run_cli):
    for name, factor in {"worse.csv": 0.7, "noise.csv": 0.99}.items():
        save_scaled(sample, name, factor)
    assert "Significant: alpha in A" in run_cli("compare scores.csv worse.csv").out
    gate = "compare --fail-on-regression"
    assert "alpha in B is behind" in run_cli(f"{gate} scores.csv worse.csv", expect=1).err
    run_cli(f"{gate} worse.csv scores.csv")
    run_cli(f"{gate} scores.csv noise.csv")
    run_cli(f"{gate} scores.csv worse.csv --tolerance 0.25")


def test_losing_runs_or_tasks_fails_the_gate(sample, run_cli):
    sample.drop(0).to_csv("gap.csv")
    sample[sample["task"] != "walker_run"].to_csv("fewer.csv")
    gate = "compare --fail-on-regression scores.csv"
    assert "alpha in B has failed or missing runs" in run_cli(f"{gate} gap.csv", expect=1).err
    printed = run_cli(f"{gate} fewer.csv", expect=1)
    assert "B lacks tasks: walker_run" in printed.err and "only A has these tasks" in printed.out
    run_cli(f"{gate} fewer.csv --tasks jaco")


def test_the_gate_fails_when_it_cannot_judge(sample, run_cli):
    sample.drop(0).to_csv("gap.csv")
    sample[sample["agent"] == "beta"].to_csv("beta.csv")
    pd.concat([sample, sample.assign(protocol="lite")]).to_csv("more.csv")
    for sides, cause in {
        "gap.csv scores.csv": "cannot be judged",
        "scores.csv beta.csv": "B lacks agents: alpha",
        "more.csv scores.csv": "B lacks protocols: lite",
    }.items():
        assert cause in run_cli(f"compare {sides} --fail-on-regression", expect=1).err
    run_cli("compare scores.csv beta.csv --fail-on-regression --agent beta")


def test_the_gate_judges_an_edited_agent_against_its_earlier_runs(run_cli):
    for directory in ("before", "after"):
        shutil.copytree(DATA / "format1", directory)  # Of code that has since been changed
    [old] = Path("after").glob("*/runs/*/*")
    [path] = shutil.copytree(old, old.with_name("0123abcd")).glob("walker_walk/*/record.json")
    record = json.loads(path.read_text())
    record["code"], record["result"]["score"] = "0123abcd", 0
    path.write_text(json.dumps(record))
    history = {"current": "0123abcd", "filed_under": {}, "digests": {}}
    Path("after/code.json").write_text(json.dumps({"format": 1, "agents": {"cic": history}}))
    message = run_cli("compare before after --fail-on-regression", expect=1).err
    assert message.startswith("Regression: cic+skill_dim=4 in B is behind")


def test_leaderboards_give_changes_but_no_interval(sample, run_cli):
    save_scaled(sample, "half.csv", 0.5)
    for directory, source in {"a": "scores.csv", "b": "half.csv"}.items():
        Path(directory).mkdir()
        Path(directory, "leaderboard.csv").write_text(render_csv(urlb.leaderboard(source)))
        Path(directory, "by_task.csv").write_text(
            render_csv(urlb.leaderboard(source, by_task=True))
        )
    both = "a/leaderboard.csv", "b/leaderboard.csv"
    table = get_measures(urlb.compare(*both), "alpha")
    assert len(table) == 2 + 3 + 12 and table["low"].isna().all()
    assert table["change"][1:].tolist() == pytest.approx((-table["a"][1:] / 2).tolist())
    printed = run_cli(f"compare {' '.join(both)} --fail-on-regression", expect=1)
    assert "a leaderboard gives no interval" in printed.out
    run_cli("compare a/leaderboard.csv scores.csv --fail-on-regression")

    Path("a/by_task.csv").replace("b/by_task.csv")  # Now it is of other runs.
    assert len(get_measures(urlb.compare("scores.csv", both[1]), "alpha")) == 2 + 3
    pd.read_csv(both[1]).rename(columns=str.upper).to_csv("saved.csv", sep=";", decimal=",")
    assert get_measures(urlb.compare(both[0], "saved.csv"), "alpha")["change"][
        "iqm"
    ] == pytest.approx(-0.6998 / 2, abs=1e-4)
    assert "other tasks" in run_cli(f"compare {' '.join(both)} --tasks jaco", expect=2).err


def test_different_protocols_are_compared_and_labelled(sample, run_cli):
    save_scaled(sample, "lite.csv", 1, protocol="lite")
    save_scaled(sample, "urlb.csv", 1, protocol="urlb")
    assert (
        "Different protocols: A is lite and B is urlb" in run_cli("compare lite.csv urlb.csv").out
    )
    printed = run_cli("compare lite.csv urlb.csv --format csv")
    assert printed.out.startswith("protocol_a,") and "Different protocols" in printed.err


def test_one_seed_gives_a_provisional_verdict(sample):
    for name, factor in {"a.csv": 1, "b.csv": 0.1}.items():
        save_scaled(sample[sample["seed"] == 1], name, factor)
    assert all(v.startswith("Provisional: ") for v in urlb.compare("a.csv", "b.csv").verdicts)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("scores.csv absent.csv", "absent.csv: it does not exist"),
        ("alpha beta", "'alpha' is neither a path with scores nor an agent"),
        ("alpha bta --results scores.csv", "Did you mean 'beta'"),
        ("alpha ddpg --results scores.csv", "Unknown agent 'ddpg'. Choose from"),
        ("scores.csv others.csv", "no agent in common"),
        ("scores.csv scores.csv --tolerance -1", "--tolerance"),
    ],
)
def test_bad_comparisons_are_rejected(sample, run_cli, arguments, cause):
    sample.assign(agent=sample["agent"] + "2").to_csv("others.csv")
    assert cause in run_cli(f"compare {arguments}", expect=2).err
