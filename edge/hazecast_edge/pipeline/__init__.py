"""From readings to forecasts: aggregates and closes hours, and runs each through the `HourPipeline`."""
