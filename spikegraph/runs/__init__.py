"""The stored run, with a module for each format version. docs/formats.md describes the files."""

from spikegraph.runs.run import Run, load_run

__all__ = ["Run", "load_run"]
