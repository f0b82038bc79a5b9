"""From a trained model to an integer bundle, and from the bundle to Lava."""
