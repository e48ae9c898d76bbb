"""Hyperparameter search: search spaces, population-based optimizers, a resumable journal and workers."""
