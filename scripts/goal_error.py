"""The goal error of HIRO or UDRL on unseen targets: python scripts/goal_error.py SNAPSHOT"""

import sys

import jax
import numpy as np

import urlb
from urlb import tasks
from urlb.agents.goal_space import URLB_GOALS
from urlb.benchmark.training.policy import Policy

TARGET_COUNT, ATTEMPT_STEPS, SEED = 50, 100, 12345


def compute_mean_goal_error(policy: Policy) -> float:
    """In the goal space's units, over the second half of each attempt."""
    domain = tasks.DOMAINS[policy.setting.domain]
    goals, env = URLB_GOALS[domain.name], tasks.make(str(domain.pretrain_task), SEED)
    errors = []
    for target in np.random.default_rng(SEED).uniform(
        goals.low, goals.high, (TARGET_COUNT, goals.dim)
    ):
        policy.reset(target=target)
        observations = [env.reset().observation]
        for _ in range(ATTEMPT_STEPS):
            observations.append(env.step(policy(observations[-1])).observation)
        errors.append(
            np.linalg.norm(
                goals.compute_goal_error(np.array(observations[ATTEMPT_STEPS // 2 :]), target),
                axis=1,
            )
        )
    return float(np.mean(errors))


def main() -> None:
    policy = urlb.load_policy(sys.argv[1])
    print(f"pretrained: {compute_mean_goal_error(policy):.2f}")
    policy.state = policy.agent.init(jax.random.key(SEED), policy.setting)
    print(f"untrained: {compute_mean_goal_error(policy):.2f}")


if __name__ == "__main__":
    main()
