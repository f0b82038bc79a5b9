"""Where the model is unsure, and why. Nothing here reads a test label."""
