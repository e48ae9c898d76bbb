"""The Python API. `hazecast_trainer` exports its names."""
