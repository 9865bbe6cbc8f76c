"""Classes and instances as agents: from modules, scripts and notebooks."""

import importlib
import itertools
import linecache
import runpy
import sys
from pathlib import Path
from types import ModuleType

import nbclient
import nbformat
import pytest

import urlb
from tests import DATA
from urlb.agents import DDPG
from urlb.benchmark.storage.agent_classes import get_import_path
from urlb.benchmark.training import loader

OPTIONS = {"protocol": f"{DATA}/format1_project/my_suite.py:SUITE"}
IMPORTS = """
import functools, xml.dom.minidom
from dataclasses import dataclass
import jax, numpy as np, optax
from flax import struct
from urlb.agents import DDPG
"""
AGENT = """
@dataclass(frozen=True)
class Mine(DDPG):
    size: int = 3

    def get_value(self):
        return scale(self.size)
"""
HELPER = "FACTOR = 2.5\ndef scale(x):\n    return FACTOR * x"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture
def run_cells(monkeypatch):
    """Runs cells in a new `__main__` as IPython does, and returns that module."""
    numbers = itertools.count()

    def run(*cells, main=None):
        main = main or ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", main)
        for cell in cells:
            filename = f"/cells/{id(main)}-{hash(cell)}-{next(numbers)}.py"
            entry = len(cell), None, cell.splitlines(keepends=True), filename
            monkeypatch.setitem(linecache.cache, filename, entry)
            vars(main).setdefault("_ih", []).append(cell)
            exec(compile(cell, filename, "exec"), vars(main))
        return main

    return run


def load_copy(cls):
    return loader.load_agent(get_import_path(cls))


def test_an_edit_to_what_the_class_refers_to_makes_a_version_and_no_other_edit_does(run_cells):
    main = run_cells(IMPORTS, HELPER, AGENT)
    first = load_copy(main.Mine)
    assert (first.name, first.default.get_value()) == ("notebook.Mine", 7.5)
    restarted = run_cells("unrelated = 1", IMPORTS, f"# A comment\n{AGENT}", HELPER)
    assert load_copy(restarted.Mine).fingerprint == first.fingerprint

    fingerprints = {first.fingerprint}
    for cell, expected in [
        ("FACTOR = 4", 12),
        ("def scale(x):\n    return FACTOR + x", 7),
        (AGENT.replace("self.size", "-self.size"), 1),
    ]:
        loaded = load_copy(run_cells(cell, main=restarted).Mine)
        assert loaded.default.get_value() == expected
        fingerprints.add(loaded.fingerprint)
    assert len(fingerprints) == 4


def test_globals_of_every_kind_reach_the_copy_and_keep_its_version(run_cells):
    helpers = """
class Pair(struct.PyTreeNode):
    left: float
    right: float

@jax.jit
def add(pair):
    return pair.left + pair.right

def double(x):
    return 2 * x

double = jax.vmap(double)
negate = lambda x: -x
PAIR, WEIGHTS, OPTIMIZER = Pair(1.0, 2.0), np.arange(3), optax.scale(10)

def scale(x):
    return [
        add(PAIR), double(WEIGHTS).tolist(), negate(x), OPTIMIZER.update(1, ())[0],
        xml.dom.minidom.parseString("<a/>").firstChild.tagName, Child().size,
    ]
"""
    child = "@dataclass(frozen=True)\nclass Child(Mine):\n    size: int = 5"
    cells = IMPORTS, helpers, AGENT, child
    first, second = (load_copy(run_cells(*cells).Mine) for _ in range(2))
    assert first.default.get_value() == [3, [0, 2, 4], -3, 10, "a", 5]
    assert first.fingerprint == second.fingerprint


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["agent = Mine()", AGENT], "not the current __main__.Mine"),
        (["class agent(Mine): pass", AGENT], "Mine was redefined after its subclass"),
        (["def get(self): pass\nMine.get_value = get\nagent = Mine"], "assigned after the class"),
        (["Mine.size = 4\nagent = Mine"], "Mine.size was assigned after the class"),
        (["Mine.takes_pixels = False\nagent = Mine"], "Mine.takes_pixels was assigned after"),
        (["def make():\n    class A(Mine): pass\n    return A\nagent = make()"], "top level"),
        (["FACTOR = (x for x in ())\nagent = Mine"], "The global FACTOR cannot be sent"),
        (["FACTOR = np.zeros(10**7)\nagent = Mine"], "the limit is 10,000,000"),
        (
            ["agent = type('agent', (Mine,), {'__module__': __name__})"],
            "The source of agent was not found",
        ),
        (["agent = 3"], "an instance of urlb.agents.Agent, not 3"),
    ],
)
def test_a_class_that_a_worker_cannot_rebuild_is_rejected(run_cells, cells, message):
    with pytest.raises(urlb.InputError, match=message):
        urlb.bench(run_cells(IMPORTS, HELPER, AGENT, *cells).agent)


def test_instances_of_one_class_keep_their_own_fields(run_cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    cls = importlib.import_module("toy_agents").RandomWalkAgent
    agents = [cls, cls(), cls(gain=2), DDPG(noise_std=0.1)]
    plan = urlb.bench(agents, dry_run=True, **OPTIONS).plan
    assert plan[["agent", "stage"]].to_numpy().tolist() == [
        ["toy_agents.RandomWalkAgent", "pretrain"],
        ["toy_agents.RandomWalkAgent", "finetune"],
        ["toy_agents.RandomWalkAgent+gain=2.0", "finetune"],
        ["ddpg+noise_std=0.1", "finetune"],
    ]


def test_a_script_without_a_guard_trains_loads_and_debugs_its_own_class(run_cli, monkeypatch):
    stops = []
    script = (
        Path("toy_agents.py")
        .read_text()
        .replace("        state += ", "        breakpoint()\n        state += ")
    )
    script += f"""
import urlb
options = {OPTIONS}
[snapshot] = urlb.pretrain(RandomWalkAgent(rate=0.5), **options).snapshots
policy = urlb.load_policy(snapshot, RandomWalkAgent)
STOPS.clear()
urlb.pretrain(RandomWalkAgent, debug=True, **options)
"""
    Path("train.py").write_text(script)
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_code))
    namespace = runpy.run_path("train.py", {"STOPS": stops}, "__main__")
    assert "train.RandomWalkAgent+rate=0.5" in namespace["snapshot"].parts
    assert namespace["policy"].agent.rate == 0.5
    assert {code.co_filename for code in stops} == {"train.py"}


def test_a_script_that_is_edited_and_run_again_has_its_new_code(run_cli):
    def run_script(factor):
        helper = HELPER.replace("FACTOR * x", f"{factor} * x")
        Path("train.py").write_text(f"{IMPORTS}{helper}{AGENT}loaded = load_copy(Mine)")
        return runpy.run_path("train.py", {"load_copy": load_copy}, "__main__")["loaded"]

    assert [run_script(factor).default.get_value() for factor in (2, 10)] == [6, 30]


def test_a_script_that_is_edited_while_it_runs_is_rejected(run_cli):
    edit = "open(__file__, 'w').write(EDITED)\nload_copy(Mine)"
    source = f"{IMPORTS}{HELPER}{AGENT}{edit}"
    Path("train.py").write_text(source)
    names = {"load_copy": load_copy, "EDITED": source.replace("self.size", "-self.size")}
    with pytest.raises(urlb.InputError, match=r"train\.py was edited after it started"):
        runpy.run_path("train.py", names, "__main__")


def test_the_order_of_a_global_set_is_no_part_of_the_version(run_cells):
    # 0 and 8 collide in a small hash table, so their order is that of insertion.
    helper = "ITEMS = [frozenset([{}])]\ndef scale(x):\n    return sorted(ITEMS[0])"
    first, second = (
        load_copy(run_cells(IMPORTS, helper.format(items), AGENT).Mine)
        for items in ("0, 8", "8, 0")
    )
    assert first.fingerprint == second.fingerprint and first.default.get_value() == [0, 8]


def test_debugging_again_traces_a_redefined_helper(run_cli, run_cells):
    agent = """
from urlb.agents.methods.random import Random
class Logged(Random):
    def update(self, state, key, replay, context):
        CALLS.append(get_value())
        return state, {}
"""
    main = run_cells("CALLS = []", agent)
    for value in (1, 2):
        run_cells(f"def get_value():\n    return {value}", main=main)
        main.CALLS.clear()
        urlb.bench(main.Logged, debug=True, **OPTIONS)
        assert set(main.CALLS) == {value}


def test_the_example_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    leaderboard, plan = (
        output["data"]["text/plain"]
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if output["output_type"] == "execute_result"
    )
    assert "1  notebook.MyAgent+code_dim=4  standard" in leaderboard
    assert "pretrain" in plan and "finetune" in plan
