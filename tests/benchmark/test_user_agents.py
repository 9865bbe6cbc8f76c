"""Agents in the user's own files: loading, checking and editing them."""

import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests import DATA
from urlb.benchmark.storage import fingerprints, sources
from urlb.benchmark.training.importing import import_location

pytestmark = pytest.mark.usefixtures("toy_physics")
WALK = "--protocol smoke --tasks walker_walk"
MINE = """
from dataclasses import dataclass
from toy_agents import RandomWalkAgent
from .helper import RATE
import tasks

@dataclass(frozen=True)
class Mine(RandomWalkAgent):
    def update(self, state, key, replay, context):
        return state + RATE * tasks.SIGN, {}
"""


@pytest.fixture
def helper(run_cli):
    """A project with an `agents` package and a `tasks` module of its own."""
    Path("agents").mkdir()
    Path("agents/__init__.py").touch()
    Path("agents/mine.py").write_text(MINE)
    Path("tasks.py").write_text("SIGN = 1\n")
    path = Path("agents/helper.py")
    path.write_text("RATE = 0.001\n")
    return path


def read_scores():
    return pd.read_csv("results/smoke/scores.csv", dtype={"code": str}).set_index("agent")


def find_line(text):
    lines = (DATA / "toy_agents.py").read_text().splitlines()
    return f"toy_agents.py:{next(n for n, line in enumerate(lines, 1) if text in line)}:"


def test_old_results_are_kept_apart_after_an_edit_and_return_when_it_is_undone(run_cli, helper):
    bench = f"bench --agent agents/mine.py:Mine {WALK}"
    run_cli(bench)
    old = read_scores().loc["agents.mine.Mine"]
    helper.write_text('"""Why this rate."""\n\nRATE = (0.001)  # as before\n')
    assert "0 pending" in run_cli(f"bench --agent agents.mine:Mine {WALK}").err

    helper.write_text("RATE = 0.009\n")
    printed = run_cli(bench)
    assert "2 pending" in printed.err and f"--same-code {old['code'][:8]}" in printed.err
    assert read_scores()["score"][f"agents.mine.Mine@{old['code']}"] == old["score"]
    assert read_scores()["score"]["agents.mine.Mine"] != old["score"]

    helper.write_text("RATE = 0.001\n")
    assert "0 pending" in run_cli(bench).err
    assert read_scores()["score"]["agents.mine.Mine"] == old["score"] and len(read_scores()) == 2


def test_an_edit_relabels_old_results_even_if_nothing_new_is_scored(run_cli, helper):
    run_cli(f"bench --agent agents.mine:Mine {WALK}")
    [snapshot] = Path("results").glob("**/pretrain_walker/seed1/*.safetensors")
    Path("tasks.py").write_text("SIGN = -1\n")
    assert "agents.mine.Mine@" in run_cli("leaderboard").out
    result = run_cli(f"finetune --agent agents.mine:Mine --snapshot {snapshot}", expect=2)
    assert "of the agent's code" in result.err
    run_cli(f"pretrain --agent agents.mine:Mine {WALK}")
    assert "agents.mine.Mine@" in read_scores().index[0]


def test_an_edit_can_be_declared_equivalent_permanently(run_cli, helper):
    bench = f"bench --agent agents.mine:Mine {WALK}"
    run_cli(bench)
    [code] = read_scores()["code"]
    helper.write_text("RATE = 1 / 1000\n")
    assert code[:8] in run_cli(f"{bench} --same-code 12345678", expect=2).err
    assert "0 pending" in run_cli(f"{bench} --same-code {code}").err
    assert "2 finished, 2 pending" in run_cli(f"{bench} --seeds 1-2").err
    assert read_scores().index.tolist() == ["agents.mine.Mine"] * 2
    versions = json.loads(Path("results/code.json").read_text())["agents"]["agents.mine.Mine"]
    [fingerprint] = versions["filed_under"].keys() - {code[:8]}
    # Revoking it repeats fine-tuning. Pretraining has the same trace, and so is reused.
    assert "1 finished, 1 pending" in run_cli(f"{bench} --same-code {fingerprint}").err


def test_a_fingerprint_follows_late_imports_through_directories_without_init(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    (tmp_path / "lab/deep").mkdir(parents=True)
    (tmp_path / "late.py").write_text("def f():\n    import lab.deep.part, not_installed\n")
    hashes = set()
    for value in (1, 2):
        (tmp_path / "lab/deep/part.py").write_text(f"X = {value}")
        hashes.add(fingerprints.compute_fingerprint(sources.collect_sources("late")))
    assert len(hashes) == 2


def test_a_helper_on_an_added_path_counts_and_is_run_as_it_was_counted(tmp_path, monkeypatch):
    for name in ("path", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/added.py").write_text("X = 1")
    (tmp_path / "adder.py").write_text(
        f"import sys\nsys.path.insert(0, {str(tmp_path / 'lib')!r})\n"
        "def x():\n    import added\n    return added.X\n"
    )
    module, actual = import_location(str(tmp_path / "adder.py"))
    (tmp_path / "lib/added.py").write_text("X = 2")
    assert actual.keys() == {"adder", "added"} and module.x() == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:\n", "broken.py:2: SyntaxError"),
        ("\n\nimport not_installed\n", "broken.py:3: ModuleNotFoundError"),
        ("import sys\nsys.exit(3)\n", "broken.py:2: SystemExit"),
    ],
)
def test_a_file_that_does_not_import_is_named_with_its_line(run_cli, source, message):
    Path("broken.py").write_text(source)
    assert message in run_cli("bench --agent broken.py:X", expect=2).err


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("toy_agents.py:RandomWlakAgent", "Did you mean 'RandomWalkAgent'"),
        ("toy_agents.py:NoAgent", f"{find_line('class NoAgent')} NoAgent must subclass"),
        (
            "toy_agents.py:AbstractAgent",
            f"{find_line('class AbstractAgent')} AbstractAgent must define act, update",
        ),
        ("toy_agents.py:UndecoratedAgent", "must be a @dataclass"),
        ("toy_agents.py:CallableFieldAgent", "must give squash a default made of numbers"),
        (
            "toy_agents.py:MethodShadowingAgent",
            "must rename its field schedule, which hides the method",
        ),
        ("absent.py:Agent", "There is no file"),
    ],
)
def test_a_class_that_is_no_usable_agent_is_rejected(run_cli, spec, message):
    assert message in run_cli(f"bench --agent {spec}", expect=2).err


def test_an_override_of_a_renamed_hook_is_rejected(run_cli):
    Path("quiet.py").write_text(
        "from urlb.agents import DDPG\nclass Quiet(DDPG):\n    def perturb(self, mean, noise): ..."
    )
    assert (
        "the hook is `add_clipped_noise`" in run_cli("bench --agent quiet.py:Quiet", expect=2).err
    )


def test_two_agents_cannot_silently_share_a_helper_of_one_name(run_cli):
    for directory in "ab":
        Path(directory).mkdir()
        Path(directory, "helper.py").touch()
        Path(directory, f"{directory}.py").write_text(
            "import helper\nfrom toy_agents import RandomWalkAgent\n"
        )
    assert (
        "Rename it"
        in run_cli("bench --agent a/a.py:RandomWalkAgent,b/b.py:RandomWalkAgent", expect=2).err
    )


def test_check_reports_contract_violations(run_cli):
    names = ",".join(
        f"toy_agents.py:{name}"
        for name in (
            "RandomWalkAgent",
            "OutOfBoundsAgent",
            "ShapeChangingAgent",
            "UnsavedStateAgent",
        )
    )
    sizes = "--set pretrain_frames=1050 finetune_frames=1050"
    printed = run_cli(f"check {names} --tasks walker {sizes}", expect=1).out
    actual = dict(re.findall(r"toy_agents\.(\w+) on walker: (.*)", printed))
    assert actual["RandomWalkAgent"] == "ok"
    assert find_line("out of bounds") in actual["OutOfBoundsAgent"]
    assert "outside [-1.0, 1.0]" in actual["OutOfBoundsAgent"]
    assert find_line("changes shape") in actual["ShapeChangingAgent"]
    assert "state as float32[7], but it must be float32[6]" in actual["ShapeChangingAgent"]
    assert "once saved and loaded" in actual["UnsavedStateAgent"]
    unseeded = run_cli(
        f"check toy_agents.py:RandomWalkAgent {sizes} agent.failure=unseeded", expect=1
    ).out
    assert "two runs with one seed" in unseeded and "on jaco: ok" in unseeded
    assert not Path("results").exists()
