"""A pair of populations: its description, and the snnTorch modules, tables and integers derived from that."""
