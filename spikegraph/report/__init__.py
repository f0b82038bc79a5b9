"""Figures. They draw numbers computed elsewhere."""
