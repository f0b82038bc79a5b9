"""The published tables. Each benchmark returns rows, and leaves printing to the command."""
