"""Compares the methods of one family on a user's data, as the three source papers do.

`imputers`, `selectors`, `models`, `tuners` and `index_estimation` each implement one `hazecast compare`
subcommand, and return a `ComparisonResult`.
"""
