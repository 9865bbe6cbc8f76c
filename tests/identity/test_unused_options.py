"""A `--set` value that no selected agent reads is reported before any work."""

import re

import pytest


@pytest.mark.parametrize(
    ("agents", "assignments", "expected"),
    [
        ("ddpg", "embedding_dim=8 hidden_dim=8 n_step=2", {"embedding_dim": "ddpg does not read"}),
        ("ddpg,rnd", "embedding_dim=8 precision=bfloat16 pretrain_frames=3000", {}),
        ("ddpg", "pretrain_frames=3000 block_updates=5", {"pretrain_frames": "ddpg does not"}),
        (
            "cic",
            "agent.sweep_steps=10",
            {"agent.sweep_steps": "only with agent.skill_choice=sweep"},
        ),
        ("cic", "agent.sweep_steps=10 agent.skill_choice=sweep agent.init_critic=false", {}),
        ("moss", "agent.sweep_steps=10", {}),
        ("hiro", "block_updates=5 discount=0.9", {"block_updates": "hiro", "discount": "hiro"}),
        ("ddpg", "eval_episodes=3", {"eval_episodes": "only with eval_every_frames above 0"}),
        ("ddpg", "eval_episodes=3 eval_every_frames=1000", {}),
        (
            "toy_agents.py:RandomWalkAgent",
            "agent.limit=1 agent.gain=2",
            {"agent.limit": "does not read"},
        ),
        ("toy_agents.py:RandomWalkAgent", "precision=bfloat16", {"precision": "does not read"}),
    ],
)
def test_only_values_without_effect_are_reported(run_cli, agents, assignments, expected):
    options = f"--protocol smoke --tasks walker_walk --dry-run --set {assignments}"
    output = run_cli(f"bench --agent {agents} {options}").err
    reasons = dict(re.findall(r"--set (\S+) has no effect: (.*)", output))
    assert reasons.keys() == expected.keys()
    assert all(expected[key] in reasons[key] for key in expected)
