"""Protocols, training, scheduling, results and the command."""
