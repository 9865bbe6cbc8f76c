"""This project's own agent, which reuses its pretraining data in fine-tuning."""

from urlb.agents.methods.reprise.agent import Reprise

__all__ = ["Reprise"]
