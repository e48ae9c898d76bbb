"""The data types that all stages share, and the arithmetic on them: readings, hours, outlooks, forecasts."""
