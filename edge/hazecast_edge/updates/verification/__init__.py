"""Verifies a received model in a resource-limited child process. The entry point is `verify_model`."""
