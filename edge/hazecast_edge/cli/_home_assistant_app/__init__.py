"""The Home Assistant app, which config.yaml and DOCS.md in the repository's root describe.

`discovery` asks the Supervisor and Core for the site, `selection` picks its sensors, `history` imports their
statistics, and `launcher` runs the agent, whose `home-assistant` sources poll the entities.
"""
