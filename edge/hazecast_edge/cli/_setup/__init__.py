"""The steps of `hazecast-edge setup`, and the adoption of a trial run by the installer."""
