"""docs/tutorial.md runs as it is written, from an empty directory to a PDF."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from urlb.benchmark.scheduling import capacity

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()


def read_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def run_shell(command, stdin=""):
    """`urlb` is this interpreter's."""
    command = command.replace("urlb ", f'"{sys.executable}" -m urlb ', 1)
    return subprocess.run(command, shell=True, input=stdin, capture_output=True, text=True)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tutorial_ends_in_a_pdf_with_a_table_and_a_figure(run_cli, monkeypatch):
    monkeypatch.setattr(capacity, "count_cores", lambda: 1)  # Two jobs would both compile.
    Path("toy_agents.py").unlink()
    for language, name in {"python": "surprise.py", "latex": "paper.tex"}.items():
        assert f"Save this as `{name}`" in PAGE
        Path(name).write_text(*read_blocks(language))
    debug_command, *commands = "".join(read_blocks("sh")).replace("\\\n", "").splitlines()

    [transcript] = read_blocks("pdb")
    typed = re.compile(r"(\(Pdb\) |\[y/n\] )(.*\n)")
    session = run_shell(debug_command, "".join(line for _, line in typed.findall(transcript)))
    assert "surprise.py(26)loss()" in session.stdout, session.stderr
    assert session.stdout.endswith(typed.sub(r"\1", transcript))
    assert [path.name for path in Path().iterdir() if path.is_dir()] == []

    for command in commands:
        if command.startswith("urlb "):  # In this process, which saves each command's imports
            line, _, output_file = command.removeprefix("urlb ").partition(" > ")
            output = run_cli(line).out
            if output_file:
                Path(output_file).write_text(output)
        else:
            result = run_shell(command)
            assert result.returncode == 0, result.stdout + result.stderr

    assert pd.read_csv("results/sweep.csv")["iqm"].count() == 4
    table, log = Path("table.tex").read_text(), Path("paper.log").read_text()
    assert r"\toprule" in table and "Surprise" in table and "random" in table
    assert "table.tex" in log and "<use figures/report_smoke_intervals.pdf>" in log
    assert Path("paper.pdf").read_bytes().startswith(b"%PDF")
