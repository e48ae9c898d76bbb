"""Signed updates of the model and the configuration: their formats, the trusted keys, and validation.

`update_service` receives a manifest, `release_queue` checks its signature and sequence, the handler of its
kind downloads, validates and installs the artifact, and `update_manager` records the result.
"""
