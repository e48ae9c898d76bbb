"""Import of history from CSV files and InfluxDB, without a data frame library. The trainer reuses it."""
