"""When skills are sampled, and which one fine-tuning uses."""

import jax
import numpy as np
import pytest

from tests.support import Point, make_agent, make_context, make_point_loop, make_setting

KEY = jax.random.key(100)


def get_stored_skills(loop):
    skills = np.asarray(loop.replay.episodes.carry.skill[: loop.episodes[0].finished_count])
    return skills.reshape(-1, skills.shape[-1])


def test_a_skill_is_sampled_at_each_start_and_on_its_period():
    loop = make_point_loop(make_agent("cic", skill_steps=20), Point())
    loop.run_until_step(100)
    change_steps = np.flatnonzero(np.diff(get_stored_skills(loop), axis=0).any(axis=1)) + 1
    assert change_steps.tolist() == [20, 40, 50, 60, 80]


def test_each_step_is_stored_with_the_skill_that_chose_its_action():
    agent, env = make_agent("cic", skill_steps=7, noise_std=0.0), Point()
    loop = make_point_loop(agent, env, warmup_steps=0)
    actor = jax.tree.map(np.array, loop.state.actor)
    loop.run_until_step(50)
    expected = actor(loop.replay.episodes.obs[0, :-1], get_stored_skills(loop))
    np.testing.assert_allclose(env.actions, expected, atol=1e-5)


def test_an_evaluation_holds_one_skill_for_all_its_episodes():
    loop, env = make_point_loop(make_agent("cic", skill_steps=7), Point()), Point()
    loop.evaluate(env, 2)
    loop.run_until_step(10)
    loop.evaluate(env, 1)
    first, second, later = np.split(np.array(env.actions), 3)
    assert (first == second).all() and (first != later).any()


def test_cic_fine_tunes_on_the_middle_skill():
    loop = make_point_loop(make_agent("cic"), Point(), stage="finetune")
    loop.run_until_step(100)
    assert (get_stored_skills(loop) == 0.5).all()


@pytest.mark.parametrize(
    ("name", "choice", "tried", "rewarded_trial", "selected"),
    [
        ("cic", "sweep", [0, 0.25, 0.5, 0.75, 1], 3, 0.75),
        ("moss", "reference", [-1, -0.75, -0.5, -0.25, 0], 4, 0),
        ("moss", "reference", [-1, -0.75, -0.5, -0.25, 0], None, -1),  # a tie
        ("diayn", "sweep", [1, 0, 1, 0, 1], 3, 0),
    ],
)
def test_a_sweep_spends_the_warm_up_and_selects_the_highest_reward(
    name, choice, tried, rewarded_trial, selected
):
    def reward(position, action):
        # Only a trial's last step is rewarded. Later rewards must not reopen the choice.
        step = len(env.actions) - 1
        return (
            5.0
            if step >= 100
            else float(rewarded_trial is not None and step == 20 * rewarded_trial + 19)
        )

    agent, env = make_agent(name, skill_dim=2, skill_choice=choice, sweep_steps=20), Point(reward)
    loop = make_point_loop(agent, env, warmup_steps=100, stage="finetune")
    loop.run_until_step(100)
    skills = get_stored_skills(loop)
    noiseless = loop.state.actor(loop.replay.episodes.obs[0, :-1], skills[:50])
    np.testing.assert_allclose(env.actions[:50], noiseless, atol=1e-5)
    assert skills[:, 0].tolist() == np.repeat(tried, 20).tolist()

    loop.run_until_step(200)
    assert (get_stored_skills(loop)[100:, 0] == selected).all()
    assert len(env.actions) == 200
    evaluated = Point()
    loop.evaluate(evaluated, 1)
    first = loop.state.actor(np.zeros(2), get_stored_skills(loop)[-1])
    np.testing.assert_allclose(evaluated.actions[0], first, atol=1e-5)


@pytest.mark.parametrize(
    ("domain", "length", "switch"), [("walker", 1000, 500), ("jaco", 250, 200)]
)
def test_moss_switches_to_negative_skills_part_way_through_an_episode(domain, length, switch):
    agent, setting = make_agent("moss"), make_setting(domain=domain, episode_steps=length)
    for step in range(0, length, 50):
        skill = agent.draw_skill(KEY, make_context(setting, step, step))
        assert ((skill <= 0) if step >= switch else (skill >= 0)).all()


def test_moss_keeps_the_middle_skill_on_jaco_and_acts_on_it_from_the_start():
    env = Point()
    loop = make_point_loop(make_agent("moss"), env, stage="finetune", domain="jaco")
    loop.run_until_step(50)
    assert (get_stored_skills(loop) == 0.5).all()
    np.testing.assert_allclose(
        env.actions[0], loop.state.actor(np.zeros(2), np.full(64, 0.5)), atol=1e-5
    )
