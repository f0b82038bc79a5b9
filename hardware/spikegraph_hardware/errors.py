"""What the hardware side raises."""


class BundleError(ValueError):
    """A bundle that cannot be read, or that breaks a rule of the chip or the simulator."""


class LavaError(RuntimeError):
    """Lava could not be installed, or its run failed."""


class RegisterWarning(UserWarning):
    """A value is wider than Lava declares. Its simulator carries it whole, and a chip would not."""
