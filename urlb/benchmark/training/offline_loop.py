"""The loop under a zero-shot protocol: updates read a dataset, and only evaluation acts."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from urlb.agents import Replay
from urlb.agents.replay import Trajectory
from urlb.benchmark.config.protocol import ZeroShotProtocol
from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.storage.episodes import EpisodeDataset
from urlb.benchmark.storage.tensors import Arrays
from urlb.benchmark.training.compiled_agent import CompiledAgent
from urlb.benchmark.training.environment_loop import EnvironmentLoop
from urlb.errors import InputError
from urlb.tasks.relabeling import relabel_episodes
from urlb.tasks.vector import VectorEnvironment

CACHE_SIZE = 16
"""Of datasets and of their samples, which a domain's tasks share."""


class OfflineLoop(EnvironmentLoop):
    """`replay` stays empty, so a checkpoint holds none of the dataset."""

    def __init__(
        self,
        compiled: CompiledAgent,
        env: VectorEnvironment,
        runs: Sequence[RunSpec],
        states: Sequence[Any],
    ) -> None:
        super().__init__(compiled, env, [run.seed for run in runs], states)
        self._runs = runs
        self._dataset: Replay | None = None
        for run_index, episode in enumerate(self.episodes):
            episode.rng_states = env.get_rng_states(run_index)

    def run_until_step(self, step: int) -> None:
        schedule = self.compiled.setting.schedule
        while self.steps < step and self.pool.active_indices:
            self.steps += 1
            trained_steps = self.steps - schedule.warmup_steps
            if trained_steps > 0 and trained_steps % schedule.block_steps == 0:
                self.dispatch_updates(steps_ahead=0)
                # Nothing else waits for the device, and a long queue would delay a stop request.
                jax.block_until_ready(self.update_metrics[-2:-1])

    def get_evaluation_start(self) -> Any:
        return self.compiled.infer_task(self.state, self.seeds, *self._task_samples, self.steps)

    def get_carry(self) -> Any:
        """A pretraining snapshot holds nothing of the task that its curve was evaluated on."""
        if self.compiled.setting.pretraining:
            return super().get_carry()
        return self.compiled.get_carry(self.state, self.get_evaluation_start())

    def _get_training_data(self) -> Replay:
        if self._dataset is None:
            load_replay = functools.cache(_load_replay)
            replays = [load_replay(_get_dataset(run)) for run in self._runs]
            self._dataset = self.compiled.stack_runs(replays)
        return self._dataset

    @functools.cached_property
    def _task_samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The observations and rewards that each run infers its task from."""
        return self.compiled.stack_runs([_sample_task_rewards(run) for run in self._runs])


def _load_replay(dataset: EpisodeDataset) -> Replay:
    arrays = dataset.load(["observation", "action"])
    count, length = len(dataset), dataset.domain.episode_steps
    episodes = Trajectory(
        arrays["observation"],  # type: ignore[arg-type]
        arrays["action"][:, 1:],  # type: ignore[arg-type]
        reward=jnp.zeros((count, length)),
        discount=jnp.ones((count, length)),
        carry=(),
        length=jnp.full(count, length),
    )
    replay = Replay(episodes, jnp.zeros((count, length + 1)), jnp.int32(count))
    return jax.device_put(replay)


def _sample_task_rewards(run: RunSpec) -> tuple[np.ndarray, np.ndarray]:
    assert isinstance(run.protocol, ZeroShotProtocol)
    states = _sample_states(_get_dataset(run), run.protocol.inference_states, run.seed)
    return states["observation"], relabel_episodes(states, run.task.name)["reward"][:, 0]


@functools.lru_cache(maxsize=CACHE_SIZE)
def _sample_states(dataset: EpisodeDataset, count: int, seed: int) -> Arrays:
    return dataset.sample(count, seed)


def _get_dataset(run: RunSpec) -> EpisodeDataset:
    assert run.dataset
    episode_count = run.protocol.get_dataset_episodes()
    return _open_dataset(run.dataset_directory, run.domain.name, episode_count, run.dataset.digest)


@functools.lru_cache(maxsize=CACHE_SIZE)
def _open_dataset(directory: Path, domain: str, episode_count: int, digest: str) -> EpisodeDataset:
    dataset = EpisodeDataset(directory, domain, episode_count)
    if dataset.compute_digest() != digest:
        raise InputError(f"{directory} was changed after the command started. Run it again.")
    return dataset
