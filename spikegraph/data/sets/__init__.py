"""Many graphs, or many recordings, with one label each: the record, and the ways into it."""
