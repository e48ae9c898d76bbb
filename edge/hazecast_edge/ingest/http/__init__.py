"""Sources that use HTTP: a receiver for sensors that POST, and a poller for those that must be queried."""
