"""Discovery of the sensors on a broker, and the configuration that `hazecast-edge discover` proposes."""
