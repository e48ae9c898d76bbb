"""Find the columns that hold the time, and parse them to epoch seconds."""
