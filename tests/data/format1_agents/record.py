"""Wrote this directory, with commit 08ac387 on PYTHONPATH. Never run it with later code."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import urlb

DIRECTORY = Path(__file__).parent
PROTOCOL = {"hidden_dim": 4, "embedding_dim": 4, "pretrain_frames": 1100, "finetune_frames": 1100}
AGENTS = {
    **{name: {} for name in ("ddpg", "icm", "disagreement", "rnd", "apt", "diayn", "hiro", "udrl")},
    "proto": {"feature_dim": 4, "num_prototypes": 4, "queue_size": 8},
    "smm": {"vae_hidden_dim": 4, "vae_code_dim": 4},
    "aps": {"fit_rows": 64},
    "cic": {"skill_dim": 4},
    "moss": {"skill_dim": 4},
    "reprise": {"archive_steps": 1},
}

expected = {}
for agent, fields in AGENTS.items():
    overrides = PROTOCOL | {f"agent.{name}": value for name, value in fields.items()}
    with tempfile.TemporaryDirectory() as out:
        options = {"protocol": "smoke", "tasks": "walker_walk", "jobs": 1, "out": out}
        [snapshot] = urlb.bench(agent, set=overrides, **options).snapshots
        policy = urlb.load_policy(shutil.copy(snapshot, DIRECTORY / f"{agent}.safetensors"))
    observations = np.sin(np.arange(3 * 24, dtype=np.float32)).reshape(3, 24)
    expected[agent] = [policy(obs, 0.5).astype(float).round(7).tolist() for obs in observations]
lines = (f'  "{agent}": {json.dumps(actions)}' for agent, actions in expected.items())
(DIRECTORY / "actions.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
