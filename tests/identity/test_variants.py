"""One command gives all variants of an agent one version."""

from pathlib import Path

import pandas as pd

from tests import DATA

AGENT = """
import os
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp

from urlb.agents.methods.random import Random

@dataclass(frozen=True)
class Mine(Random):
    path: str = "a.txt"

    def act(self, state, carry, key, obs, context):
        value = float(Path(self.path).read_text()) + float(os.environ["BIAS"])
        return jnp.full(context.setting.action_dim, value), carry
"""
BENCH = f"bench --agent mine.py:Mine --protocol {DATA}/format1_project/my_suite.py:SUITE --jobs 1"


def test_a_sweep_has_one_version_that_follows_any_variants_inputs(run_cli, monkeypatch):
    Path("mine.py").write_text(AGENT)
    Path("a.txt").write_text("0.1")
    Path("b.txt").write_text("0.2")
    monkeypatch.setenv("BIAS", "0.5")
    run_cli(BENCH)
    [old_code] = pd.read_csv(next(Path("results").glob("*/scores.csv")), dtype=str)["code"]

    monkeypatch.setenv("BIAS", "0.1")
    sweep = f"{BENCH} --sweep agent.path=a.txt,b.txt score_episodes=1,2"
    run_cli(sweep)
    [code] = set(pd.read_csv("results/sweep.csv", dtype=str)["code"])
    repeated = run_cli(sweep).err
    assert code != old_code and "0 pending" in repeated and "has changed" not in repeated
