"""A checkpoint's images, in a file for each episode that is written only once."""

from pathlib import Path

import numpy as np

from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.storage import files, tensors
from urlb.benchmark.training.checkpoint import InvalidCheckpointError
from urlb.benchmark.training.environment_loop import EnvironmentLoop
from urlb.errors import CorruptFileError


class FrameFiles:
    """With states as observations it does nothing."""

    def __init__(self, runs: list[RunSpec], loop: EnvironmentLoop) -> None:
        self._runs, self._loop = runs, loop
        self._saved_ids = self._get_episode_ids()
        """What the latest checkpoint refers to. Any other file may be of an aborted attempt."""

    def write_new_files(self) -> None:
        compiled, active_indices = self._loop.compiled, self._loop.pool.active_indices
        episode_ids = self._get_episode_ids()
        is_new = episode_ids != self._saved_ids
        for slot in np.flatnonzero(is_new[active_indices].any(axis=0)):
            episodes = compiled.get_frames(self._loop.replay.frames, slot)
            for index in (index for index in active_indices if is_new[index, slot]):
                arrays = {"frames": np.asarray(compiled.select_run(episodes, index))}
                path = self._get_path(index, episode_ids[index, slot])
                tensors.save(path, arrays, tensors.compute_checksum(arrays))

    def delete_stale_files(self) -> None:
        """To be called once the checkpoints have been replaced."""
        self._saved_ids = self._get_episode_ids()
        for index in self._loop.pool.active_indices:
            current = {self._get_path(index, episode_id) for episode_id in self._saved_ids[index]}
            files.remove_partial_files(self._runs[index].checkpoint_frames)
            for path in set(self._runs[index].checkpoint_frames.glob("*")) - current:
                path.unlink()

    def restore_frames(self) -> None:
        """Fills the slots that the loop's replay has episode ids for."""
        loop, compiled = self._loop, self._loop.compiled
        self._saved_ids = self._get_episode_ids()
        for slot in np.flatnonzero(self._saved_ids.any(axis=0)):
            episodes = {
                index: self._read_frames(index, episode_id)
                for index, episode_id in enumerate(self._saved_ids[:, slot])
                if episode_id
            }
            zeros = np.zeros_like(next(iter(episodes.values())))
            stacked = np.stack([episodes.get(index, zeros) for index in range(compiled.run_count)])
            frames = compiled.put_frames(
                loop.replay.frames, slot, compiled.squeeze_single_run(stacked)
            )
            loop.replay = loop.replay.replace(frames=frames)

    def _get_episode_ids(self) -> np.ndarray:
        """Returns [runs, slots]."""
        frames = self._loop.replay.frames
        return np.array(frames.episode_ids if frames else ()).reshape(len(self._runs), -1)

    def _get_path(self, index: int, episode_id: int) -> Path:
        return self._runs[index].checkpoint_frames / f"{episode_id}.safetensors"

    def _read_frames(self, index: int, episode_id: int) -> np.ndarray:
        path = self._get_path(index, episode_id)
        try:
            checksum, arrays = tensors.load(path)
            tensors.verify_checksum(path, arrays, checksum)
        except FileNotFoundError:
            raise InvalidCheckpointError(self._runs[index], "missing", path) from None
        except CorruptFileError as error:
            raise InvalidCheckpointError(self._runs[index], error.problem, path) from None
        return arrays["frames"]
