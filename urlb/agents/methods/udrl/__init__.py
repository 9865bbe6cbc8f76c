"""Upside-Down Reinforcement Learning."""

from urlb.agents.goal_space import GoalSpace
from urlb.agents.methods.udrl.agent import UDRL
from urlb.agents.methods.udrl.episodes import Episodes
from urlb.agents.methods.udrl.rollouts import ModelRollouts
from urlb.agents.methods.udrl.segments import Segments

__all__ = ["UDRL", "Episodes", "GoalSpace", "ModelRollouts", "Segments"]
