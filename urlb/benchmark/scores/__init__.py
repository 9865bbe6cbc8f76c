"""Scores from wherever users have them: result directories, CSV files, old runs and papers."""
