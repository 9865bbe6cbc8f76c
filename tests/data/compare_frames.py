"""Fails unless a task's images are those of dm_control's own environment for the same actions."""

import sys

import numpy as np

from urlb import tasks

name = sys.argv[1]
with tasks.make(name, 1, pixels=True) as ours:
    from dm_control import composer, suite
    from dm_control.entities import props
    from dm_control.manipulation import reach
    from dm_control.manipulation.shared import arenas, observations, robots, workspaces

    if name == "jaco_reach_top_left":
        vision, corner = observations.VISION, (-0.09, 0.09, 0.001)
        space = reach._DUPLO_WORKSPACE._replace(target_bbox=workspaces.BoundingBox(corner, corner))
        parts = arenas.Standard(), robots.make_arm(vision), robots.make_hand(vision), props.Duplo()
        stock = composer.Environment(reach.Reach(*parts, vision, space, 0.04), 10, 1)
    else:
        stock = suite.load(*name.split("_"), {"random": 1})

    def frame(time_step):
        if "front_close" in time_step.observation:
            return time_step.observation["front_close"][0]
        return stock.physics.render(84, 84, 2 if "quadruped" in name else 0)

    spec = stock.action_spec()
    for _ in range(2):  # A second episode shows nothing of the first.
        frames = [frame(stock.reset())] * 3
        np.testing.assert_array_equal(ours.reset().observation, np.concatenate(frames, axis=-1))
        for _ in range(2):
            first, second = (stock.step(spec.maximum.astype(np.float32)) for _ in range(2))
            frames = [*frames[1:], frame(second)]
            time_step = ours.step(np.ones(spec.shape))
            np.testing.assert_array_equal(time_step.observation, np.concatenate(frames, axis=-1))
            np.testing.assert_allclose(time_step.reward, first.reward + second.reward, atol=1e-4)
    assert frames[0].std() > 10 and (frames[0] != frames[2]).any()
    stock.physics.free()
