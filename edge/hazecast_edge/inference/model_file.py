"""Loads a model file's stages into ONNX Runtime, and checks its interface and test vectors."""

import hashlib
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import msgspec
import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import STARTER
from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, TARGETS
from hazecast_edge.inference.check_vectors import CHECKED_LEADS, build_vector_weather, build_vector_windows
from hazecast_edge.inference.inputs import ModelInputs, OriginWeather, SensorWindows, build_inputs
from hazecast_edge.inference.metadata import METADATA_KEY, MODEL_FORMAT, CheckVector, ModelMetadata
from hazecast_edge.inference.onnx_stages import OnnxFile, Stage
from hazecast_edge.inference.site_learner import SiteLearner
from hazecast_edge.inference.starter_stages import HISTORY_HOURS, NEIGHBOUR_HOURS, StarterStages
from hazecast_edge.inference.weather_features import stack_windows

MAX_MODEL_BYTES = 200_000_000

_REMEDY = f"Give a file made by `hazecast train`, or the word {STARTER}."


class Model:
    """A loaded model. The constructor raises UserError unless `data` is a valid Hazecast model file."""

    def __init__(self, data: bytes) -> None:
        self.data, self.sha256 = data, hashlib.sha256(data).hexdigest()
        try:
            file = OnnxFile(data)
            self.info = _decode_metadata(file.get_property(METADATA_KEY))
            self._starter = (
                StarterStages(file, self.info.starter_targets) if self.info.starter_targets else None
            )
            self._site_stages = {
                target: file.open_stage(None if self.info.format == 1 else [f"forecast_{target}"])
                for target in self.info.trained_targets
            }
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base class
            raise UserError(f"The model is damaged, or is no ONNX file ({error}). {_REMEDY}") from None
        if not _matches_metadata(self._site_stages, self.info):
            raise UserError(f"The model's inputs or output differ from what its metadata says. {_REMEDY}")

    def create_learner(self, target: str) -> SiteLearner | None:
        """Return a learner that has learned nothing, or None if the starter does not forecast `target`."""
        return (
            SiteLearner(self._starter, target)
            if self._starter and target in self.info.starter_targets
            else None
        )

    def predict(
        self,
        target: str,
        learner: SiteLearner | None,
        windows: SensorWindows,
        weathers: Sequence[OriginWeather],
        weather_rows: Ints,
    ) -> Floats:
        """Run every stage for `target`, and return [row, lead - 1, OUTPUTS] in its unit.

        `weather_rows` [row] indexes `weathers`, so that the rows of one origin share the encoder's work.
        """
        if learner:
            stacked = stack_windows([weather.window for weather in weathers])
            neighbours = windows.others[:, -NEIGHBOUR_HOURS:, 0]
            base = learner.predict(
                windows.origins, windows.sensors, windows.history, neighbours, stacked, weather_rows
            )
        else:
            base = create_nan_array(len(weather_rows), LEADS, len(OUTPUTS))
        if target not in self._site_stages:
            return base
        outlook = np.array([weather.outlook for weather in weathers])[weather_rows]
        return self.run(build_inputs(self.info, target, windows, outlook, base), target)

    def run(self, inputs: ModelInputs, target: str = "pm25") -> Floats:
        """Run only the site stage for `target`. Returns `inputs.base` if there is none."""
        stage = self._site_stages.get(target)
        return stage.run(inputs._asdict())[0] if stage else inputs.base

    def predict_vector(self, vector: CheckVector, windows: SensorWindows) -> Floats:
        """Return the prediction for `windows` in the synthetic weather of `vector`, with nothing learned."""
        weathers, rows = [build_vector_weather(self.info, vector)], np.zeros(len(windows.origins), int)
        return self.predict(vector.target, self.create_learner(vector.target), windows, weathers, rows)

    def evaluate_vector(self, vector: CheckVector) -> Floats:
        """Return the outputs for `vector` at `CHECKED_LEADS`, flattened."""
        return np.ravel(
            self.predict_vector(vector, build_vector_windows(self.info, vector))[0, CHECKED_LEADS - 1]
        )

    def check_vectors(self) -> None:
        """Raise UserError unless this machine reproduces the trainer's output for every test vector."""
        if not self.info.vectors:
            raise UserError(f"The model holds no test vectors. {_REMEDY}")
        for vector in self.info.vectors:
            try:
                matches = np.allclose(self.evaluate_vector(vector), vector.expected, rtol=0.01, atol=0.02)
            except Exception as error:
                raise UserError(f"The model fails on its own test vectors ({error}). {_REMEDY}") from None
            if not matches:
                raise UserError(
                    "The model's test vectors give other results here than where it was trained. "
                    "Copy the file again, or upgrade onnxruntime."
                )


def load_model(name: str) -> Model:
    """Return the model at the path `name`, or the bundled starter, after checking its test vectors."""
    model = Model(read_model_bytes(name))
    model.check_vectors()
    return model


def read_model_bytes(name: str) -> bytes:
    """Return the content of the model file at the path `name`, or of the bundled one for "starter"."""
    if name == STARTER:
        return resources.files(__package__).joinpath("starter.onnx").read_bytes()
    path = Path(name)
    if not path.is_file():
        raise UserError(f"There is no model file {name}. {_REMEDY}")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise UserError(f"{name} is over {MAX_MODEL_BYTES // 10**6} MB, too large for a model. {_REMEDY}")
    return path.read_bytes()


class _FormatHeader(msgspec.Struct):
    format: int


def _decode_metadata(text: bytes | None) -> ModelMetadata:
    if text is None:
        raise UserError(f"This ONNX file is not a Hazecast model. {_REMEDY}")
    try:
        if not 1 <= (file_format := msgspec.json.decode(text, type=_FormatHeader).format) <= MODEL_FORMAT:
            raise UserError(
                f"The model has format {file_format}, and this Hazecast reads formats 1 to {MODEL_FORMAT}. "
                "Use the same release on the workstation and the device."
            )
        return msgspec.json.decode(text, type=ModelMetadata)
    except msgspec.DecodeError as error:
        raise UserError(f"The model's metadata is damaged ({error}). {_REMEDY}") from None


def _matches_metadata(site_stages: Mapping[str, Stage], metadata: ModelMetadata) -> bool:
    recent, curve = [metadata.site_hours, len(metadata.channels)], [LEADS, len(OUTPUTS)]
    shapes = [recent, recent, [LEADS, len(metadata.outlook_channels)], [3], [metadata.window], curve]
    allowed = dict(zip(ModelInputs._fields, shapes, strict=True))
    return (
        all(
            stage.output_shapes == [curve]
            and all(allowed.get(name) == shape for name, shape in stage.input_shapes.items())
            for stage in site_stages.values()
        )
        and set() < set(metadata.targets) <= TARGETS.keys()
        and (not metadata.starter_targets or metadata.window == HISTORY_HOURS)
        and (metadata.format > 1 or (metadata.targets == ("pm25",) and metadata.channels[0] == "pm25"))
    )
