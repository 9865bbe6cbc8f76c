"""Each format, read back by what reads it for users."""

import io
import os
import re
import subprocess
from pathlib import Path

import lxml.html
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from selenium import webdriver
from selenium.webdriver.common.by import By

import urlb
from tests import DATA, require_program, skip_or_fail
from urlb.benchmark.reporting.render import render_tables
from urlb.benchmark.reporting.tables import Table, build_leaderboard_tables

NAMES = [
    *("=1+1", "'=2", "<b>", "a_b&c", "_x_ *y* |z|", "$\\frac{1}$", "[bold]a[/x]:smile:"),
    *("</script><script>document.title='run'</script>", "β-é 猫 100%", "#1 ~^--"),
]


@pytest.fixture
def special_character_scores(sample):
    """Saves names.csv, in which the agents rank in the order of NAMES."""
    runs = sample[(sample["agent"] == "alpha") & (sample["task"] == "walker_run")]
    parts = [runs.assign(agent=name, score=runs["score"] - i) for i, name in enumerate(NAMES)]
    pd.concat(parts).replace("'=2", "''=2").to_csv("names.csv")


def get_cells(html, column):
    rows = lxml.html.fromstring(html).xpath("//tbody/tr")
    assert not any(len(row[column]) for row in rows)
    return [row[column].text_content() for row in rows]


def test_names_stay_text(special_character_scores, run_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    shown = {
        f: run_cli(f"leaderboard names.csv --format {f}").out
        for f in ("table", "csv", "md", "html")
    }
    assert all(name in shown["table"] for name in NAMES)
    assert pd.read_csv(io.StringIO(shown["csv"]))["agent"].tolist() == ["'=1+1", "''=2", *NAMES[2:]]
    assert get_cells(shown["html"], 1) == NAMES
    assert get_cells(MarkdownIt().enable("table").render(shown["md"]), 1) == NAMES


@given(st.text("\\`*_[]()<>&|~#!+-.=:;1a ", min_size=1).map(str.strip).filter(bool))
def test_markdown_shows_any_text_as_it_is(text):
    markdown = render_tables([Table("title", ["a"], [[text]], [0], [text])], "md")
    html = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    assert get_cells(html, 0) == [text] and lxml.html.fromstring(html).xpath("p")[-1].text == text


def test_control_characters_never_reach_the_terminal():
    assert "\x1b" not in render_tables([Table("\x1b[2J", ["a"], [["\x1b[2J"]], [0])], "table")


def compile_latex(name, source):
    """Returns pdfLaTeX's log."""
    Path(f"{name}.tex").write_text(source)
    arguments = [require_program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", name]
    result = subprocess.run(arguments, capture_output=True, encoding="latin-1")
    assert result.returncode == 0, result.stdout
    return result.stdout


def read_pdf_text(name):
    return subprocess.check_output([require_program("pdftotext"), f"{name}.pdf", "-"], text=True)


def test_latex_compiles_alone_and_inside_a_paper(special_character_scores, run_cli):
    for name, flag in {"table": "", "tasks": "--by-task"}.items():
        line = f"leaderboard names.csv --published --format latex {flag}"
        assert "Overfull \\hbox" not in compile_latex(name, run_cli(line).out)
    compile_latex(
        "paper",
        r"\documentclass{article}\begin{document}\input{table}\input{tasks}After\end{document}",
    )
    assert all(part in read_pdf_text("paper") for part in ("=1+1", "<b>", "b&c", "100%", "After"))


def test_latex_compiles_every_latin_and_greek_character(run_cli):
    notes = [chr(code) for code in range(0x20, 0x400)]
    caption = "".join(notes[:0x160])
    tables = [
        Table("t", ["a"], [["a"]], [0], notes),
        Table("t", ["a"], [["a"]], [0], caption=caption),
    ]
    compile_latex("all", render_tables(tables, "latex"))


def test_a_booktabs_table_has_means_with_the_best_in_bold_and_nothing_else(run_cli):
    scores = {"a_1": [600, 800, 100, 300], "b": [500, 700, 250, 350]}
    runs = [(task, seed) for task in ("walker_walk", "walker_run") for seed in (1, 2)]
    rows = [(a, *run, x) for a, xs in scores.items() for run, x in zip(runs, xs, strict=True)]
    table = pd.DataFrame(rows, columns=["agent", "task", "seed", "score"])
    table.assign(protocol="urlb").to_csv("scores.csv")
    output = run_cli("leaderboard scores.csv --by-task --format booktabs").out
    lines = [line.strip() for line in output.splitlines()]
    assert (lines[0], lines[-1]) == (r"\begin{table}[htbp]", r"\end{table}")
    assert r"\label{tab:urlb-tasks}" in lines
    assert r"\caption{Mean return $\pm$ standard error over seeds, under protocol urlb." in output
    assert lines[lines.index(r"\toprule") : lines.index(r"\bottomrule")] == [
        r"\toprule",
        r"task & a\_1 & b \\",
        r"\midrule",
        r"walker\_walk & \textbf{700 $\pm$ 100} & 600 $\pm$ 100 \\",
        r"walker\_run & 200 $\pm$ 100 & \textbf{300 $\pm$ 50} \\",
        r"\midrule",
        r"seeds & 2 & 2 \\",
    ]


def test_a_published_mean_over_fewer_tasks_is_never_bold(run_cli):
    leaderboard = urlb.leaderboard(published=True)
    leaderboard.loc[leaderboard["missing_tasks"] != "", "mean"] = 9
    [table] = build_leaderboard_tables(leaderboard)
    [row_index] = (row for row, column in table.best_cells if table.header[column] == "mean")
    assert leaderboard["mean"].max() == 9 and leaderboard["missing_tasks"][row_index] == ""


def test_booktabs_tables_fit_a_column_and_have_distinct_labels(special_character_scores, run_cli):
    if subprocess.run([require_program("kpsewhich"), "booktabs.sty"]).returncode:
        skip_or_fail("LaTeX's booktabs package is not installed")
    commands = [
        "leaderboard names.csv --published",
        "leaderboard names.csv --by-task",
        "compare alpha beta --results scores.csv",
    ]
    body = "".join(run_cli(f"{command} --format booktabs").out for command in commands)
    source = (
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        rf"{body}See Table~\ref{{tab:unassigned-tasks}}.\end{{document}}"
    )
    compile_latex("paper", source)
    log = compile_latex("paper", source)  # The second pass resolves references.
    assert "multiply" not in log and "See Table 3." in read_pdf_text("paper")
    assert all(float(x) < 20 for x in re.findall(r"Overfull \\hbox \(([\d.]+)pt", log))


def test_the_report_sorts_in_a_browser_and_needs_no_other_file(special_character_scores, run_cli):
    page = Path(run_cli("report names.csv --published --out figures").out.strip())
    plots = "intervals", "improvement", "profiles"
    assert {path.name for path in page.parent.iterdir()} == {
        "report.html",
        *(f"report_unassigned_{p}.{s}" for p in plots for s in ("png", "pdf")),
    }
    alone = page.rename("alone.html").resolve()
    options = webdriver.ChromeOptions()
    options.binary_location = require_program("chromium")
    flags = "headless disable-gpu disable-background-networking disable-component-update"
    flags += " window-size=1280,720"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(
        options, webdriver.ChromeService(require_program("chromedriver"))
    ) as browser:
        browser.get(alone.as_uri())
        assert "=1+1 ranks 1 of 10" in browser.find_element(By.TAG_NAME, "header").text
        scrolling_elements = """return [...document.querySelectorAll("html, .scroll")]
            .filter((element) => element.scrollWidth > element.clientWidth)"""
        assert browser.execute_script(scrolling_elements) == []
        browser.find_element(By.LINK_TEXT, "Performance profiles").click()
        assert browser.find_element(By.CSS_SELECTOR, ":target h3").text == "Performance profiles"
        table = browser.find_element(By.TAG_NAME, "table")
        for heading, expected in [("IQM", NAMES[::-1]), ("IQM", NAMES), ("rank", NAMES)]:
            table.find_element(By.XPATH, f".//button[text()='{heading}']").click()
            assert get_cells(table.get_attribute("outerHTML"), 1) == expected
        images = browser.find_elements(By.TAG_NAME, "img")
        assert [image.get_property("naturalWidth") for image in images] == [1100, 650, 650]
        assert browser.title == "URLB report" and browser.get_log("browser") == []
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_the_report_plots_curves_and_pretraining_lengths(copy_original_run):
    for frames in (50_000, 100_000):
        copy_original_run(f"old/{frames}", name="icm", snapshot_ts=frames)
    page = urlb.report("old", DATA / "format1", out="page.html")
    assert "IQM against pretraining steps" in page.read_text()
    assert Path("page_lite_curves.pdf").read_bytes().startswith(b"%PDF")
