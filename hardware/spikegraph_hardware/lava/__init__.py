"""Running an integer network in Lava. Importing this package does not import Lava."""

LAVA_VERSION = "0.10.0"
TARGETS = ("graph",)

__all__: list[str] = []
