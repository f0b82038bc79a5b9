"""Lava Processes. To find their models Lava executes every file in this folder, so it holds nothing else."""
