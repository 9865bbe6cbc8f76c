import io

import pandas as pd
import pytest

import urlb
from tests import DATA
from urlb.errors import InputError


@pytest.mark.parametrize("output_format", ["table", "csv", "md", "booktabs", "html"])
@pytest.mark.parametrize(
    "command",
    [
        "leaderboard scores.csv",
        "leaderboard scores.csv --by-task",
        "compare beta alpha --results scores.csv",
    ],
)
def test_labels_replace_names_in_every_table(sample, run_cli, command, output_format):
    result = run_cli(f"{command} --format {output_format} --label alpha=Ours --label beta=Theirs")
    assert "Ours" in result.out and "Theirs" in result.out
    assert not any(name in result.out + result.err for name in ("alpha", "beta"))


def test_both_sides_of_a_label_may_contain_an_equals_sign(run_cli):
    labels = "'reprise+pretrain=False=Reprise (T=0)' reprise=Reprise"
    output = run_cli(f"leaderboard --baselines --protocol lite --format csv --label {labels}").out
    assert {"Reprise", "Reprise (T=0)"} <= set(pd.read_csv(io.StringIO(output))["agent"])


def test_a_label_keeps_the_version_unless_it_names_it():
    [name] = urlb.leaderboard(DATA / "format1")["agent"]
    agent, version = name.split("@")
    for key, expected in {agent: f"CIC@{version}", name: "CIC"}.items():
        ranking = urlb.leaderboard(DATA / "format1", label={key: "CIC"})
        assert ranking["agent"].tolist() == [expected]


def test_a_label_may_be_of_one_source(sample):
    label = {"alpha": "Original", "alpha (dataframe:1)": "Rerun"}
    ranking = urlb.leaderboard(sample, "scores.csv", agent="alpha", label=label)
    assert dict(zip(ranking["source"], ranking["agent"], strict=True)) == {
        "dataframe:1": "Rerun",
        "file:scores.csv": "Original",
    }


def test_labels_do_not_change_which_agents_are_compared(sample):
    label = {"alpha": "beta", "beta": "alpha"}
    one_agent = sample[sample["agent"] == "alpha"]
    table = urlb.compare(one_agent, sample, label=label).table
    assert set(table["agent_a"]) == set(table["agent_b"]) == {"beta"}
    assert table.set_index("measure").loc["iqm", "b"] == pytest.approx(0.6998, abs=5e-5)


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("alpha", "takes NAME=TEXT"),
        ("alpha= ", "the label is blank"),
        ("alpha=\x1b[2J", "has a control character"),
        ("alpah=A", "Did you mean 'alpha'"),
        ("alpha=beta", "gives both alpha and beta the name 'beta'"),
    ],
)
def test_an_invalid_label_is_rejected(sample, label, cause):
    with pytest.raises(InputError, match=cause):
        urlb.leaderboard(sample, label=label)


def test_a_label_of_an_excluded_agent_only_warns(sample, run_cli):
    result = run_cli("leaderboard scores.csv --agent alpha --label alpha=Ours beta=Theirs")
    assert "Ours" in result.out and "Note: --label" in result.err
