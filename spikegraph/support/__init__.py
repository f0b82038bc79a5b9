"""Small helpers that every other part uses, and that know nothing of graphs or spikes."""
