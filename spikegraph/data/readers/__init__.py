"""Users' files, as they save them, to a `Source`. docs/graphs.md says what is understood."""
