"""The local page, its JSON API, `/healthz` and `/metrics`. All are read-only and run on their own threads."""
