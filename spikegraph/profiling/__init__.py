"""Event counts, and the energy estimated from them."""
