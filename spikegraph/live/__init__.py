"""The integer network on a graph that changes.

It keeps every input current, and passes on only the spike counts that moved.
"""
