"""The report's curves, training metrics and summary."""

import shutil
import subprocess
from pathlib import Path

import lxml.html
import numpy as np
import pandas as pd
import pytest

import urlb
from tests import DATA, require_program
from urlb.benchmark.reporting import figure_style
from urlb.benchmark.scores.learning_curves import compute_mean_points
from urlb.tasks import TASKS


def get_legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def get_lines_by_title(figure):
    return {
        axes.get_title(): [line.get_xydata().tolist() for line in axes.lines]
        for axes in figure.axes
    }


def get_summary(page):
    return " ".join(lxml.html.parse(page).xpath("//header/p//text()"))


def write_log(run, content, filename="metrics.csv"):
    path = Path("results/lite/runs", run, filename)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def make_curves(agent, final_scores):
    """Returns a score file of one task, whose normalised scores are half as high at frame 50k."""
    expert_score = TASKS["walker_run"].expert_score
    rows = [
        (agent, "walker_run", seed, frame, score * expert_score * frame / 100_000)
        for seed, score in enumerate(final_scores)
        for frame in (0, 50_000, 100_000)
    ]
    return pd.DataFrame(rows, columns=["agent", "task", "seed", "frame", "score"])


def test_the_iqm_curve_and_the_probability_of_improvement_match_hand_calculations(run_cli, figures):
    scores = make_curves("mine", [0.4, 0.6, 0.8]), make_curves("other", [0.1, 0.2, 0.5, 0.7])
    page = urlb.report(pd.concat(scores), label={"mine": "Ours"})

    [axes] = figures["unassigned_iqm"].axes
    assert get_legend(figures["unassigned_iqm"]) == ["Ours", "other"]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[0, 0], [5e4, 0.3], [1e5, 0.6]])
    np.testing.assert_allclose(axes.lines[1].get_ydata(), [0, 0.175, 0.35])
    band = axes.collections[0].get_paths()[0].vertices
    margin = 4.3027 * 0.2 / 3**0.5  # Student's t at 2 degrees of freedom
    assert set(band[band[:, 0] == 1e5, 1].round(3)) == {
        round(0.6 + sign * margin, 3) for sign in (-1, 1)
    }

    [axes] = figures["unassigned_improvement"].axes
    assert axes.collections[0].get_segments()[0][0, 0] == pytest.approx((2 + 3 + 4) / 12)
    assert "Ours ranks 1 of 2, with an IQM of 0.600 (3 seeds" in get_summary(page)
    assert "Not significant: Ours is ahead of other by 0.250" in get_summary(page)
    assert "mine" not in page.read_text()


def test_a_mean_curve_has_only_the_frames_that_all_seeds_reached():
    points = compute_mean_points({("task", "a"): [{0: 1, 10: 2, 20: 9}, {0: 3, 10: 8}]})
    np.testing.assert_allclose(points[["frame", "mean", "sem"]], [[0, 2, 1], [10, 5, 3]])


def test_pretraining_is_plotted_before_any_run_has_a_record(run_cli, figures):
    header = "frame,episodes,updates,seconds,model/loss,model/accuracy\n"
    write_log("mine/0a/pretrain_walker/seed1", f"{header}1000,1,0,1,,\n2000,2,9,2,4,0.5\n")
    write_log("mine/0a/pretrain_walker/seed2", f"{header}1000,1,0,1,7,nan\n")
    write_log("mine/0a/pretrain_walker/seed3", "\n")  # It stopped before its first row.
    write_log("other/0b/pretrain_jaco/seed1", "frame,critic/loss\n1000,3\n")

    page = Path(run_cli("report --label mine=Ours").out.strip())
    gap = [np.nan, np.nan]  # It separates the seeds.
    np.testing.assert_equal(
        get_lines_by_title(figures["lite_metrics_pretrain_walker"]),
        {"model/accuracy": [[[2000, 0.5], gap]], "model/loss": [[[2000, 4], gap, [1000, 7]]]},
    )
    assert get_legend(figures["lite_metrics_pretrain_walker"]) == ["Ours"]
    assert "Pretraining runs: 4 unfinished." in get_summary(page)

    for option in "--tasks jaco", "--tasks jaco_reach_top_left", "--agent other":
        figures.clear()
        run_cli(f"report {option}")
        assert list(figures) == ["lite_metrics_pretrain_jaco"]
    assert "`urlb report` plots its pretraining" in run_cli("leaderboard", expect=2).err


def test_a_long_run_is_plotted_as_means_of_consecutive_rows(run_cli, figures):
    rows = "".join(f"{index},{2 * index}\n" for index in range(2000))
    write_log("mine/0a/pretrain_walker/seed1", f"frame,model/loss\n{rows}")
    run_cli("report")
    [line] = get_lines_by_title(figures["lite_metrics_pretrain_walker"])["model/loss"]
    assert (len(line), line[0], line[-1]) == (200, [4.5, 9], [1994.5, 3989])


def test_a_corrupt_log_is_named(run_cli):
    path = write_log("mine/0a/pretrain_walker/seed1", "frame,model/loss\n1000,text\n")
    assert f"{path} is not a table of numbers" in run_cli("report", expect=2).err
    shutil.copytree(DATA / "format1", "finished")
    [path] = Path("finished").rglob("walker_walk/seed1/metrics.csv")
    path.write_text(path.read_text()[:-60])
    assert f"{path} is not a table of numbers" in run_cli("report finished", expect=2).err


def test_finished_pretraining_is_plotted_with_or_without_scores(run_cli, figures):
    shutil.copytree(DATA / "format1", "results")
    run_cli("report")
    assert "smoke+hidden_dim=4_intervals" in figures
    figures.clear()
    shutil.rmtree(next(Path("results").rglob("walker_walk")))
    for path in Path("results").glob("*/*.csv"):
        path.unlink()
    page = Path(run_cli("report").out.strip())
    [figure] = figures.values()
    assert list(get_lines_by_title(figure)) == [
        *("actor/loss", "batch/reward", "critic/loss", "critic/target"),
        *("model/loss", "train/return"),
    ]
    assert "Pretraining runs: 1 finished." in get_summary(page)
    assert "Unknown agent 'absent'" in run_cli("report --agent absent", expect=2).err


def test_a_figure_is_one_column_wide_and_embeds_its_fonts(tmp_path):
    with figure_style.use_style():
        figure = figure_style.create_figure()
        figure.subplots().set_xlabel("τ $a$")
        labels = ["_first", "x" * 200, *map(str, range(18))]
        figure_style.add_legend(figure, labels, figure_style.assign_line_styles(labels))
        figure_style.save_figure(figure, tmp_path / "lr=0.1")
    assert figure.bbox.containsx(figure.legends[0].get_window_extent().x1)
    assert len(get_legend(figure)) == 20
    path = tmp_path / "lr=0.1.pdf"
    fonts = subprocess.check_output([require_program("pdffonts"), path], text=True)
    types_and_embedding = {" ".join(line.split()[1:5]) for line in fonts.splitlines()[2:]}
    assert types_and_embedding == {"CID TrueType Identity-H yes"}
    assert " 234 x " in subprocess.check_output([require_program("pdfinfo"), path], text=True)


def test_coverage_is_averaged_over_seeds_within_each_domain(run_cli, figures):
    coverages = {"walker/seed1": (0.1, 0.2), "walker/seed2": (0.3, 0.6), "jaco/seed1": (0, 0.05)}
    for run, (first, second) in coverages.items():
        write_log(f"rnd/0a/pretrain_{run}", f"frame,train/coverage\n1000,{first}\n2000,{second}\n")
    write_log("earlier/0b/pretrain_walker/seed1", "frame,model/loss\n1000,1\n2000,1\n")
    run_cli("report")
    assert get_lines_by_title(figures["lite_coverage"]) == {
        "jaco": [[[1000, 0], [2000, 0.05]]],
        "walker": [[[1000, 0.2], [2000, 0.4]]],
    }


def test_maze_positions_are_coloured_by_skill(run_cli, figures):
    skills_by_agent = {"few": [3, 0, 3], "many": range(16), "none": ["", ""], "starting": []}
    for agent, skills in skills_by_agent.items():
        run = f"{agent}/0a/pretrain_point_mass_maze/seed1"
        write_log(run, "frame,model/loss\n1000,1\n")
        rows = "".join(f"{index},-0.2,0.1,{skill}\n" for index, skill in enumerate(skills))
        write_log(run, f"frame,x,y,skill\n{rows}", "positions.csv")
    run_cli("report")
    scatters = {axes.get_title(): axes.collections[0] for axes in figures["lite_positions"].axes}
    colours = {agent: [*map(tuple, s.get_facecolors())] for agent, s in scatters.items()}
    assert [len(set(colours[agent])) for agent in ("few", "many", "none")] == [2, 16, 1]
    assert len(scatters["starting"].get_offsets()) == 0
    assert colours["few"][0] == colours["few"][2]
    assert scatters["few"].get_offsets().tolist() == [[-0.2, 0.1]] * 3


def test_a_long_label_wraps_before_an_override_and_keeps_its_text():
    assert figure_style.wrap_label("cic+skill_dim=4+knn_k=2", 20) == "cic+skill_dim=4\n+knn_k=2"
    assert figure_style.wrap_label("APT + ICM") == "APT + ICM"
