"""Learning algorithms, and the parts to build one from. The built-in methods are in `methods`."""

from urlb.agents.ddpg import DDPG
from urlb.agents.explorer import Explorer
from urlb.agents.interface import Agent, Context, Metrics, Outcome, finetune_only
from urlb.agents.learner import Learner, Params
from urlb.agents.networks.layers import MLP, Scalar, Trunk
from urlb.agents.replay import Batch, Replay
from urlb.agents.setting import Schedule, Setting
from urlb.agents.skills import DiscreteSkillExplorer, SkillExplorer

__all__ = [
    "DDPG",
    "MLP",
    "Agent",
    "Batch",
    "Context",
    "DiscreteSkillExplorer",
    "Explorer",
    "Learner",
    "Metrics",
    "Outcome",
    "Params",
    "Replay",
    "Scalar",
    "Schedule",
    "Setting",
    "SkillExplorer",
    "Trunk",
    "finetune_only",
]
