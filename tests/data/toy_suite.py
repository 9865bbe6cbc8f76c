"""An environment without a simulator, and a suite of it that takes seconds but little CPU time."""

import time

import urlb
from urlb.tasks import Domain, Episodic, Task

STEP_SLEEP_SECONDS = 0.0015


class Drift(Episodic):
    """Fits any domain. Each reward depends on the task, the seed and the episode's actions."""

    def begin(self):
        self.position = self.random.uniform(-1, 1, self.task.domain.obs_dim)
        return self.position

    def advance(self, action):
        self.position[: len(action)] += 0.01 * action
        target = len(self.task.name) / 10
        return self.position, 1 / (1 + (self.position[0] - target) ** 2), False


class SlowDrift(Drift):
    """It sleeps, so that on any machine a test has time to signal a run that is training."""

    def advance(self, action):
        time.sleep(STEP_SLEEP_SECONDS)
        return super().advance(action)


SLOW_SUITE = urlb.Suite(
    [Task(Domain("drift", 2, 2, 100), variant, 100, SlowDrift) for variant in ("near", "far")],
    urlb.LITE.changed(
        {
            "pretrain_frames": 4000,
            "snapshot_frames": (1000,),
            "finetune_frames": 1000,
            "warmup_frames": 100,
            "eval_every_frames": 1000,
            "score_episodes": 1,
        }
    ),
)
