"""Scores for people to read: tables in each format, plots and the report."""
