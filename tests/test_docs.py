"""The documentation's examples run as they are written, and its tables are the code's."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import pytest

import urlb
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.suites import SUITES
from urlb.tasks import TASKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{index}": code
    for page in PAGES
    if page.stem != "tutorial"  # test_tutorial.py runs it.
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_agent.py").write_text(EXAMPLES[name])
    if "SUITE =" in EXAMPLES[name]:
        summary = urlb.bench("ddpg", protocol="my_agent.py:SUITE")
        [row] = summary.leaderboard.to_dict("records")
        assert row["protocol"].startswith("my_agent.SUITE~") and row["line"] > 0.8
    elif agent := re.search(r"^class (\w+)", EXAMPLES[name], re.MULTILINE):
        options, expected_name = {"protocol": "smoke"}, f"my_agent.{agent[1]}"
        if "zero_shot_only" in EXAMPLES[name]:
            urlb.pretrain("random", protocol="collect-smoke", tasks="walker", export_episodes="a")
            options = {"protocol": "zero-shot-smoke", "dataset": "a"}
            expected_name += "+dataset=random"
        summary = urlb.bench(f"my_agent.py:{agent[1]}", tasks="walker_stand", **options)
        assert summary.failures == {}
        assert summary.leaderboard[["rank", "agent"]].to_numpy().tolist() == [[1, expected_name]]
    else:
        done = subprocess.run([sys.executable, "my_agent.py"], capture_output=True, text=True)
        assert done.returncode == 0 and "failed:" not in done.stderr, done.stderr


def test_the_tables_of_protocols_and_tasks_are_current():
    page = (ROOT / "docs/protocols.md").read_text()
    for field in dataclasses.fields(Protocol):
        values = [str(getattr(suite.protocol, field.name)) for suite in list(SUITES.values())[:3]]
        assert f"| `{field.name}` | {' | '.join(values)} |" in page.replace("the same", values[0])
    page = (ROOT / "docs/zero-shot.md").read_text()
    protocols = [vars(suite.protocol) for suite in SUITES.values() if suite.zero_shot]
    for name in {name for p in protocols for name in p if p[name] != protocols[0][name]}:
        assert f"| `{name}` | {' | '.join(str(p[name]) for p in protocols)} |" in page
    page = (ROOT / "docs/tasks.md").read_text()
    for name, task in TASKS.items():
        assert re.search(rf"`{name}` \|.*\| {task.expert_score} \|", page)


def test_links_resolve():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / file).read_text(errors="ignore")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
            ]
