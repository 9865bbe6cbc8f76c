import urlb
from urlb.tasks import Domain, Episodic, Task


class Reach(Episodic):
    def begin(self):
        self.position = 0.0
        return [self.position]

    def advance(self, action):
        self.position += 0.1 * action[0]
        return [self.position], -abs(1 - self.position), False


SIZES = {"pretrain_frames": 200, "finetune_frames": 200, "warmup_frames": 100, "hidden_dim": 4}
SUITE = urlb.Suite(
    tasks=[Task(Domain("line", 1, 1, 50), "reach", expert_score=50, environment=Reach)],
    protocol=urlb.LITE.changed(SIZES | {"eval_every_frames": 0, "score_episodes": 1}),
)
