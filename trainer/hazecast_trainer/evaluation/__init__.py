"""Backtests of a model over history, and verification of forecasts against observations."""
