"""The integer network on a graph that changes. It keeps every drive, and passes on only the levels that moved."""
