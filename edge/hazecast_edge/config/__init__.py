"""The typed TOML configuration that the agent and the trainer share.

`loader` reads a file into `site.Config`. The other modules define its sections.
"""
