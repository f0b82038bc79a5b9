"""The main job, a step at a time. The commands and the top-level functions are these."""
