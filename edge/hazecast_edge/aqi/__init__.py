"""Air quality indices, and the summaries and sentences derived from a forecast."""
