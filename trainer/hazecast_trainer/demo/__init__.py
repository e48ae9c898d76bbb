"""The whole system on one machine, with simulated sensors, and the replay of history over MQTT."""
