"""General utilities with no knowledge of air quality: errors, atomic files, backoff and text."""
