import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from urlb.agents.replay import Replay, Trajectory

MAX_STEPS = 6
KEY = jax.random.key(0)


def make_episode(number, length, terminated=False):
    """Entry t holds 100 * number + t, and padding holds -1."""
    time = np.arange(MAX_STEPS + 1)
    values = np.where(time <= length, 100 * number + time, -1).astype(np.float32)
    stepped = np.where(time < length, values, -1)[:-1]
    discount = np.where(terminated & (time == length - 1), 0, 1)[:-1].astype(np.float32)
    return Trajectory(
        values[:, None], stepped[:, None], stepped, discount, stepped, jnp.int32(length)
    )


def make_replay(capacity, *episodes):
    replay = Replay.empty(capacity, episodes[0])
    for one in episodes:
        replay = replay.add(one)
    return replay


sample_transitions = jax.jit(lambda replay: replay.transitions(KEY, 4000, 3, 0.5))


def get_unique_rows(batch):
    columns = batch.obs[:, 0], batch.next_obs[:, 0], batch.reward, batch.discount
    return set(map(tuple, np.stack(columns, axis=1).tolist()))


def test_a_timed_out_episode_yields_full_windows_that_bootstrap():
    # From t = 0: 0 + 1/2 + 2/4 = 1. From t = 1: 1 + 2/2 + 3/4 = 2.75.
    assert get_unique_rows(sample_transitions(make_replay(3, make_episode(0, 4)))) == {
        (0, 3, 1, 0.125),
        (1, 4, 2.75, 0.125),
    }


def test_a_terminated_episode_gives_its_last_steps_too_and_does_not_bootstrap():
    expected = {(0, 3, 1, 0.125), (1, 4, 2.75, 0), (2, 4, 3.5, 0), (3, 4, 3, 0)}
    assert (
        get_unique_rows(sample_transitions(make_replay(3, make_episode(0, 4, terminated=True))))
        == expected
    )


def test_an_episode_shorter_than_the_window_is_discounted_by_its_own_length():
    assert get_unique_rows(sample_transitions(make_replay(3, make_episode(1, 2)))) == {
        (100, 102, 150.5, 0.25)
    }


def test_episodes_and_starts_are_uniform():
    batch = sample_transitions(make_replay(3, make_episode(0, 6), make_episode(1, 3)))
    starts, counts = np.unique(batch.obs, return_counts=True)
    assert starts.tolist() == [0, 1, 2, 3, 100]
    assert counts / 4000 == pytest.approx([0.125] * 4 + [0.5], abs=0.025)


@given(st.lists(st.tuples(st.integers(1, MAX_STEPS), st.booleans()), min_size=1, max_size=7))
def test_rows_come_from_the_newest_episodes_and_never_leave_them(endings):
    batch = sample_transitions(
        make_replay(3, *(make_episode(n, *ending) for n, ending in enumerate(endings)))
    )
    obs, next_obs = np.asarray(batch.obs[:, 0]), np.asarray(batch.next_obs[:, 0])
    assert set(obs // 100) == set(range(len(endings))[-3:])
    assert (obs // 100 == next_obs // 100).all()
    assert set(next_obs - obs) <= {1, 2, 3}
    assert (batch.action[:, 0] == obs).all() and (batch.carry == obs).all()


def test_a_window_past_the_end_repeats_the_last_entry_and_has_its_true_length():
    window = make_replay(3, make_episode(1, 4)).read(jnp.array([0]), jnp.array([2]), 3)
    assert window.obs[0, :, 0].tolist() == [102, 103, 104, 104]
    assert window.action[0, :, 0].tolist() == [102, 103, 103]
    assert window.length.tolist() == [2]


def test_windows_are_consecutive():
    windows = make_replay(3, make_episode(0, 6), make_episode(1, 5)).windows(KEY, 50, 4)
    assert (np.diff(windows.obs[..., 0]) == 1).all()
