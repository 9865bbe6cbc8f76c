"""Hierarchical reinforcement learning with off-policy correction."""

from urlb.agents.goal_space import GoalSpace
from urlb.agents.methods.hiro.agent import HIRO
from urlb.agents.methods.hiro.recipes import Recipe
from urlb.agents.methods.hiro.td3 import TD3

__all__ = ["HIRO", "TD3", "GoalSpace", "Recipe"]
