"""Reading episodes that were written as ExORL writes them."""

import os
import re

import numpy as np
import pytest

from urlb.benchmark.storage.episodes import EpisodeDataset
from urlb.errors import InputError


class MakesDirectory:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def write_episode(directory, index, widths=(4, 2, 4), row_count=1001, **changes):
    """Each value is 10,000 times the episode's index, plus the row's."""
    values = 10_000 * index + np.arange(row_count, dtype=np.float32)[:, None]
    observation, action, physics = (values.repeat(width, axis=1) for width in widths)
    arrays = {"observation": observation, "action": action, "physics": physics.astype(float)}
    arrays |= {"reward": np.zeros((row_count, 4)), "discount": np.ones((row_count, 1))} | changes
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"episode_{index:06d}_1000.npz"
    np.savez_compressed(path, **{key: value for key, value in arrays.items() if value is not None})
    return path


def test_episodes_are_read_in_name_order_without_unpickling(tmp_path):
    for index in 2, 0, 1:
        write_episode(tmp_path / "buffer", index, info=np.array([MakesDirectory(tmp_path / "x")]))
    (tmp_path / "buffer/._episode_000000_1000.npz").write_text("macOS metadata")
    dataset = EpisodeDataset(tmp_path, "point_mass_maze")
    assert [episode["action"][5, 0] for episode in dataset] == [5, 10_005, 20_005]

    arrays = EpisodeDataset(tmp_path / "buffer", "point_mass_maze", max_episodes=2).load()
    assert {key: (array.shape, array.dtype) for key, array in arrays.items()} == {
        "observation": ((2, 1001, 4), np.float32),
        "action": ((2, 1001, 2), np.float32),
        "physics": ((2, 1001, 4), np.float64),
    }
    assert arrays["physics"][:, -1, 0].tolist() == [1000, 11_000]
    assert list(dataset.load(["action"])) == ["action"]

    write_episode(tmp_path / "buffer", 1, physics=np.array([MakesDirectory(tmp_path / "x")]))
    with pytest.raises(InputError, match="physics of type object"):
        dataset.load()
    assert not (tmp_path / "x").exists()


def test_a_sample_is_uniform_over_steps_and_keeps_rows_together(tmp_path):
    for index in range(2):
        write_episode(tmp_path, index)
    dataset = EpisodeDataset(tmp_path, "point_mass_maze")
    sample = dataset.sample(50_000, seed=1)
    assert set(sample["action"][:, 0].tolist()) == {*range(1, 1001), *range(10_001, 11_001)}
    np.testing.assert_array_equal(sample["observation"], sample["physics"])
    np.testing.assert_array_equal(dataset.sample(50_000, 1, ["action"])["action"], sample["action"])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"row_count": 400}, "is truncated: its observation has 400 rows"),
        ({"physics": np.zeros((1000, 4))}, "is truncated: its physics has 1000 rows"),
        ({"widths": (17, 6, 18)}, "is not an episode of point_mass_maze.*cheetah's"),
        ({"physics": None}, "has no array 'physics'"),
        ({"action": np.full((1001, 2), np.nan)}, "has values in action that are not finite"),
    ],
)
def test_an_invalid_episode_is_named(tmp_path, changes, expected):
    write_episode(tmp_path, 0)
    path = write_episode(tmp_path, 1, **changes)
    with pytest.raises(InputError, match=f"{re.escape(str(path))} {expected}"):
        EpisodeDataset(tmp_path, "point_mass_maze").load()


def test_a_truncated_or_corrupt_file_is_named(tmp_path):
    path = write_episode(tmp_path, 0)
    intact = path.read_bytes()
    for content in b"", intact[: len(intact) // 2], intact[:900] + bytes(8) + intact[908:]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"{re.escape(str(path))} is truncated or corrupt"):
            EpisodeDataset(tmp_path, "point_mass_maze").load()


def test_the_jaco_of_exorl_is_rejected(tmp_path):
    path = write_episode(tmp_path, 0, (42, 9, 18), 251)
    with pytest.raises(InputError, match=f"{re.escape(str(path))} .* from ExORL's Jaco"):
        EpisodeDataset(tmp_path, "jaco")


def test_a_directory_without_episodes_suggests_one_below_it(tmp_path):
    write_episode(tmp_path / "point_mass_maze/rnd/seed1/buffer", 0)
    with pytest.raises(InputError, match=r"such as .*point_mass_maze/rnd/seed1\.$"):
        EpisodeDataset(tmp_path, "point_mass_maze")
