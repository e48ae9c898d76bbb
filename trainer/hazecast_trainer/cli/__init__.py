"""The `hazecast` commands: a module per command, named after it, that defines `command`.

A command imports its heavy dependencies when it runs, so that `--help` is fast and works on the base install.
"""
