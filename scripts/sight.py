"""What ddpg has learned from Walker's images: python scripts/sight.py SNAPSHOT TASK"""

import sys
from collections.abc import Callable

import jax
import numpy as np

import urlb
from urlb import tasks
from urlb.agents.ddpg import State
from urlb.agents.networks.layers import PIXEL_TRUNK_DIM, Trunk
from urlb.benchmark.training.policy import Policy

SEED, EPISODE_COUNT = 12345, 10
CLIP_COUNT, CLIP_STEPS, FOLD_COUNT, RIDGE = 20, 80, 5, 0.01
POSE = {"torso's height": [14], "torso's uprightness": [0], "all 15 values": list(range(15))}


def score_open_loop(task: str, act: Callable[[], np.ndarray]) -> str:
    """Returns the score of actions that do not depend on the observation."""
    env, totals = tasks.make(task, SEED), np.zeros(EPISODE_COUNT)
    for episode in range(EPISODE_COUNT):
        time_step = env.reset()
        while not time_step.last():
            if env.steps % 2 == 0:
                action = act()
            time_step = env.step(action)
            totals[episode] += time_step.reward
    return f"{totals.mean():.0f} ± {totals.std(ddof=1) / EPISODE_COUNT**0.5:.0f}"


def record_actions(policy: Policy, task: str) -> list[np.ndarray]:
    with tasks.make(task, SEED + 1, pixels=True) as env:
        time_step, actions = env.reset(), []
        while not time_step.last():
            actions.append(policy(time_step.observation))
            time_step = env.step(actions[-1])
    return actions


def collect_images(task: str, act: Callable[[], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Images and states [clips, steps, ...] from the starts of new episodes."""
    images, states = [], []
    with tasks.make(task, SEED, pixels=True) as env:
        for _ in range(CLIP_COUNT):
            env.reset()
            for _ in range(CLIP_STEPS):
                images.append(env.step(act()).observation)
                states.append(env.vector.state_env.observation[0].copy())
    return tuple(np.reshape(x, (CLIP_COUNT, CLIP_STEPS, *x[0].shape)) for x in (images, states))


@jax.jit
def compute_critic_features(state: State, images: np.ndarray) -> jax.Array:
    trunk = {"params": state.critic.params["trunk"]}
    return Trunk(PIXEL_TRUNK_DIM).apply(trunk, state.encoder(images))


def compute_r_squared(features: np.ndarray, states: np.ndarray) -> np.ndarray:
    """For each value of the state, the R² of a ridge regression on clips that it has not seen."""
    x = (features - features.mean((0, 1))) / (features.std((0, 1)) + 1e-8)
    y = states - states.mean((0, 1))
    x, y = (part.reshape(FOLD_COUNT, -1, part.shape[-1]) for part in (x, y))
    errors = []
    for fold in range(FOLD_COUNT):
        a, b = (np.concatenate(np.delete(part, fold, axis=0)) for part in (x, y))
        weights = np.linalg.solve(a.T @ a + RIDGE * len(a) * np.eye(a.shape[1]), a.T @ b)
        errors.append((x[fold] @ weights - y[fold]) ** 2)
    return 1 - np.mean(errors, axis=(0, 1)) / y.var((0, 1))


def main(snapshot: str, task: str) -> None:
    policy, rng = urlb.load_policy(snapshot), np.random.default_rng(SEED)

    def sample_action() -> np.ndarray:
        return rng.uniform(-1, 1, policy.setting.action_dim)

    replayed = iter(record_actions(policy, task) * EPISODE_COUNT)
    print("random actions:", score_open_loop(task, sample_action))
    print("another episode's actions:", score_open_loop(task, lambda: next(replayed)))
    images, states = collect_images(task, sample_action)
    untrained = jax.jit(lambda key: policy.agent.init(key, policy.setting))(jax.random.key(SEED))
    for name, state in ("trained", policy.state), ("untrained", untrained):
        r_squared = compute_r_squared(
            np.array([compute_critic_features(state, clip) for clip in images]), states
        )
        print(
            name,
            *(f"{part}: {r_squared[indices].mean():.2f}" for part, indices in POSE.items()),
            sep="; ",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
