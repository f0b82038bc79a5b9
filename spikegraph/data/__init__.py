"""Graphs in: named datasets, checks and splits."""
