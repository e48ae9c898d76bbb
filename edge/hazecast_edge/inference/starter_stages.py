"""Runs the starter's stages of a model file: the prior, the weather encoder and the decoder."""

from collections.abc import Mapping

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.inference.onnx_stages import OnnxFile

HISTORY_HOURS, NEIGHBOUR_HOURS = 672, 72
RESIDUAL_HOURS = 48  # past hours on which the decoder compares the regression with the readings
REGRESSION_MEMORY_DAYS = (7, 35, 200)
FIT_QUALITY_SIZE = 4 * len(REGRESSION_MEMORY_DAYS)

PRIOR_OUTPUTS = ("prior_mean", "prior_precision")
ENCODER_OUTPUTS = ("basis", "present", "embedding")
DECODER_OUTPUTS = ("starter_forecast",)

_BATCH_SIZE = 32  # rows; keeps the hidden sequences in the CPU cache


class StarterStages:
    """`targets` gives the order of the network's one-hot target input."""

    def __init__(self, file: OnnxFile, targets: tuple[str, ...]) -> None:
        self._targets = targets
        self._encoder, self._decoder = file.open_stage(ENCODER_OUTPUTS), file.open_stage(DECODER_OUTPUTS)
        self.embedding_size = int(self._decoder.input_shapes["weather_embedding"][-1])
        self.prior_mean, self.prior_precision = file.open_stage(PRIOR_OUTPUTS).run({})

    def encode_weather(self, weather: Floats, target: str) -> list[Floats]:
        """Return `ENCODER_OUTPUTS` for `weather` [window, hour, channel]."""
        inputs = {"weather": weather, "weather_target": self._encode_target(target, len(weather))}
        return self._encoder.run(inputs, _BATCH_SIZE)

    def decode_forecast(self, inputs: Mapping[str, Floats], target: str) -> Floats:
        """Return [row, LEADS, OUTPUTS]."""
        one_hot = self._encode_target(target, len(inputs["history"]))
        return self._decoder.run({**inputs, "target": one_hot}, _BATCH_SIZE)[0]

    def _encode_target(self, target: str, row_count: int) -> Floats:
        one_hot = np.zeros((row_count, len(self._targets)), np.float32)
        one_hot[:, self._targets.index(target)] = 1
        return one_hot
