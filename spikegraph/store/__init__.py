"""The run, and how it is stored. docs/formats.md describes the files."""
