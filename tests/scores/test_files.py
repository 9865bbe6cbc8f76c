"""Score files as people have them."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import urlb
from tests import DATA
from urlb.benchmark.scores import validation
from urlb.benchmark.scores.readers import csv_table

HEADER = "agent,task,seed,score\n"
CLEAN = urlb.leaderboard(DATA / "scores.csv").drop(columns="source")


def rank_text(text, **options):
    Path("mine.csv").write_text(text)
    return urlb.leaderboard("mine.csv", **options)


def test_a_european_spreadsheet_gives_the_reference_figures():
    ranking = urlb.leaderboard(DATA / "scores_spreadsheet.csv").drop(columns="source")
    assert ranking["iqm"].round(4).tolist() == [0.6998, 0.6892]
    pd.testing.assert_frame_equal(ranking, CLEAN)


@given(
    columns=st.permutations(["agent", "task", "seed", "score"]),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    space=st.sampled_from("_- "),
    title=st.sampled_from(["", "Scores by agent, task; seed\n\n", '"A "good" run\n', "sep=;\n"]),
    index=st.booleans(),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_any_way_of_saving_gives_the_clean_ranking(
    columns, separator, decimal, case, space, title, index, ending, encoding
):
    table = pd.read_csv(DATA / "scores.csv")[list(columns)].sample(frac=1, random_state=0)
    table["task"] = [case(task.replace("_", space)) for task in table["task"]]
    text = table.rename(columns=case).to_csv(sep=separator, decimal=decimal, index=index)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "saved.csv")
        path.write_bytes((title + text).replace("\n", ending).encode(encoding))
        pd.testing.assert_frame_equal(urlb.leaderboard(path).drop(columns="source"), CLEAN)


def test_other_names_for_agents_columns_and_tasks(run_cli):
    ranking = rank_text("Method,Domain,Env,Seed,Return\nICM_APT,jaco,reach top left,1.0,191\n")
    assert ranking[["agent", "task_set", "iqm"]].to_numpy().tolist() == [
        ["apt", "jaco_reach_top_left", 1]
    ]
    ranking = rank_text(f"{HEADER}Mine,walker_run,1,0\n{HEADER}# again\nMINE,WalkerRun,2,796\n")
    assert ranking[["agent", "seeds", "iqm"]].to_numpy().tolist() == [["Mine", 2, 0.5]]


@pytest.mark.parametrize(
    ("cells", "mean"),
    [
        ("1.000;999,5", 999.75),
        ("1,000;999.5", 999.75),
        ("1,000;3,5", 2.25),
        ("1.000,5;1 000,5", 1000.5),
        ("733,250;1e1", 371.625),
    ],
)
def test_the_rest_of_a_column_says_which_separator_is_decimal(run_cli, cells, mean):
    rows = [
        f"a;double_pendulum_dense;{seed};{cell}\n" for seed, cell in enumerate(cells.split(";"))
    ]
    assert rank_text(HEADER.replace(",", ";") + "".join(rows), by_task=True)["mean"].tolist() == [
        mean
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (
            "a,walker_run,1,6",
            "row 3: a on walker_run with seed 1 scores 6 here and 5 in mine.csv, row 2",
        ),
        ("a,walker_run,2,", "row 3: the score is blank"),
        ("a,walker_run,2", "row 3: the score is blank"),
        ("a,walker_run,2,nan", "row 3: the score 'nan' is not a finite"),
        ("a,walker_run,2,1e999", "row 3: the score '1e999' is not a finite"),
        ('a,walker_run,2,"1,000"', "row 3: the score '1,000' is ambiguous"),
        ("a,walker_run,2,733,2", "row 3 has more cells than the header"),
        ("a,walker_rnu,2,1", "row 3: Unknown task 'walker_rnu'. Did you mean 'walker_run'?"),
        ("a,walker_run,2.5,1", "row 3: the seed '2.5' is not an integer"),
        (",walker_run,2,1", "row 3: the agent is blank"),
        ("\x1b[2J,walker_run,2,1", r"row 3: the agent '\x1b[2J' has a control"),
        ('"a,walker_run,2,1', "row 3 is not valid CSV"),
        ("a,ant_maze,1,1", "row 3: ant_maze is not ranked with walker_run"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_ranked(run_cli, row, cause):
    Path("mine.csv").write_text(f"{HEADER}a,walker_run,1,5\n{row}\n")
    printed = run_cli("leaderboard mine.csv", expect=2)
    assert f"mine.csv, {cause}" in printed.err and not printed.out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "has no header"),
        (HEADER.encode(), "has a header but no scores"),
        (HEADER.encode("utf-16"), "is not UTF-8"),
        (b"agent,task,score\na,walker_run,1\n", "has no seed column"),
        (b"agent,task,seed,score,Score\n", "has several score columns"),
        (b"rank,agent,iqm\n1,a,1\n", "is a leaderboard"),
    ],
)
def test_a_bad_file_is_named(run_cli, content, cause):
    Path("mine.csv").write_bytes(content)
    assert f"mine.csv {cause}" in run_cli("leaderboard mine.csv", expect=2).err


def test_an_exact_repeat_counts_once_and_says_so(run_cli):
    Path("mine.csv").write_text(HEADER + "a,walker_run,1,398\n" * 2)
    printed = run_cli("leaderboard mine.csv --format csv")
    assert "mine.csv, row 3 repeats mine.csv, row 2" in printed.err
    assert pd.read_csv(io.StringIO(printed.out))[["iqm", "seeds"]].to_numpy().tolist() == [[0.5, 1]]


def test_a_failed_run_keeps_its_agent_from_a_rank(sample):
    sample.loc[0, ["score", "status"]] = None, "failed"
    ranking = rank_text(sample.to_csv()).set_index("agent")
    assert ranking["rank"].isna().to_dict() == {"beta": False, "alpha": True}
    assert ranking.loc["alpha", ["failed", "missing_tasks"]].tolist() == [1, "walker_stand"]


def test_other_columns_and_comments_change_nothing_and_an_unknown_status_is_named(sample):
    text = sample.assign(source=sample["seed"], code=sample["seed"], status="OK").to_csv(
        index=False
    )
    text = f"# agent, task, seed, score\n{text}# gamma,walker_run,1,5,1,1,ok\n"
    assert rank_text(text)["iqm"].tolist() == CLEAN["iqm"].tolist()
    with pytest.raises(urlb.InputError, match="row 3: the status 'unsure'"):
        rank_text(text.replace("OK", "unsure", 1))


def test_a_track_filter_cannot_drop_a_failed_run(run_cli):
    rows = "a,walker_run,1,5,standard,\na,walker_run,2,,,diverged\n"
    assert (
        rank_text(f"agent,task,seed,score,track,status\n{rows}", track="standard")["rank"]
        .isna()
        .all()
    )


def test_sources_and_protocols_stay_apart_until_asked(sample):
    sample[sample["seed"] < 3].to_csv("first.csv")
    sample[sample["seed"] == 3].assign(protocol="Lite").to_csv("second.csv")
    both = "first.csv", "second.csv"
    assert urlb.leaderboard(*both)["rank"].tolist() == [1, 2, 1, 2]
    assert urlb.leaderboard(*both, assign_protocol="lite")["rank"].tolist() == [1, 2, 3, 4]
    pooled = urlb.leaderboard(*both, assign_protocol="lite", pool=True)
    assert pooled["iqm"].tolist() == CLEAN["iqm"].tolist()
    assert len(urlb.leaderboard("first.csv", Path("first.csv").resolve())) == 2


def test_filters(sample, run_cli):
    sample.assign(track=sample["agent"].map({"alpha": "Open", "beta": "standard"})).to_csv("t.csv")
    assert urlb.leaderboard("t.csv", track="open")["agent"].tolist() == ["alpha"]
    assert urlb.leaderboard("t.csv", agent=["BETA"])["agent"].tolist() == ["beta"]
    assert "tasks: walker\n" in run_cli("leaderboard t.csv --domain walker").out
    assert "tasks: walker_run\n" in run_cli("leaderboard t.csv --task 'Walker Run'").out
    assert "Did you mean 'beta'" in run_cli("leaderboard t.csv --agent bta", expect=2).err
    assert "by --track" in run_cli("leaderboard scores.csv --track open", expect=2).err


def test_our_own_scores_file_ranks_as_its_directory_does(run_cli):
    directory = Path(shutil.copytree(DATA / "format1", "results"))
    [expected] = urlb.leaderboard(directory)[["iqm", "protocol", "track"]].to_numpy().tolist()
    shutil.rmtree(next(directory.glob("*/runs")))
    assert urlb.leaderboard(directory)[["iqm", "protocol", "track"]].to_numpy().tolist() == [
        expected
    ]


def test_input_past_a_limit_is_rejected(run_cli, monkeypatch):
    with Path("huge.csv").open("wb") as file:
        file.truncate(10 * csv_table.MAX_BYTES)
    assert "limit of 50 MB" in run_cli("leaderboard huge.csv", expect=2).err
    for row, limit in [("a,walker_run,{},10\n", "1,000"), ("a{},walker_run,1,10\n", "2,000 rows")]:
        with pytest.raises(urlb.InputError, match=limit):
            rank_text(HEADER + "".join(map(row.format, range(validation.MAX_ENTRIES + 1))))
    monkeypatch.setattr(csv_table, "MAX_ROWS", 10)
    assert "limit of 10 rows" in run_cli("leaderboard mine.csv", expect=2).err


def test_ranking_loads_nothing_heavy():
    script = (
        "import sys; from urlb.benchmark.cli.main import main; main(['leaderboard', sys.argv[1]]); "
        "print(sys.modules.keys() & {'jax', 'mujoco', 'matplotlib', 'scipy', 'wandb'})"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, DATA / "scores.csv"], text=True
    )
    assert "0.700" in printed and printed.endswith("set()\n")
