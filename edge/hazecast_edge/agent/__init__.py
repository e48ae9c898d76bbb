"""The running process: the event loop, its supervisor, and the device's identity and self-monitoring."""
