"""Loads and runs a model file, and adapts its output to each sensor's recent errors."""
