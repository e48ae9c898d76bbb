"""The part of Hazecast that runs on the device: the forecasting agent and its command-line tools."""

import os

__version__ = "0.2.0"

# ONNX Runtime reads this variable at its first import, and sends telemetry unless it is set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
