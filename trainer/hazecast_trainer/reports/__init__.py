"""Presentation of results: self-contained HTML pages, charts, and terminal tables and plots."""
