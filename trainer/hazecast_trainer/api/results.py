"""The objects that the API returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from hazecast_edge.common.atomic_file import open_atomic
from hazecast_edge.inference import model_file
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_trainer.api.arguments import File, Frame
from hazecast_trainer.evaluation.verification import Verification
from hazecast_trainer.evaluation.verification_report import write_report

if TYPE_CHECKING:
    from hazecast_trainer.comparison.result import ComparisonResult


@dataclass(frozen=True)
class Model:
    """A forecast model, from `train` or `load`."""

    file: model_file.Model

    @property
    def info(self) -> ModelMetadata:
        """The input channels, training period, threshold and measured skill."""
        return self.file.info

    def save(self, path: File) -> None:
        """Write the ONNX file that a device runs to `path`."""
        with open_atomic(Path(path)) as file:
            file.write(self.file.data)

    def __repr__(self) -> str:
        return f"Model({self.file.sha256[:12]}, reading {', '.join(self.info.channels)})"


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `verify`. The hourly or the daily frames are None if no such cell was scored."""

    verdict: str
    skill: Frame | None  # of hourly MAE against each baseline, with its 95% interval
    overall: Frame | None
    by_lead: Frame | None
    by_sensor: Frame | None
    by_season: Frame | None
    daily_means: Frame | None
    warnings: Frame | None
    reliability: Frame | None
    days: Frame | None  # observed and forecast means, by sensor and day
    head_to_head: Frame | None  # by subject, season and forecaster
    notes: tuple[str, ...]
    _result: Verification = field(compare=False)

    def save(self, path: File) -> None:
        """Write the HTML report to `path`."""
        write_report(Path(path), self._result, Path(path).stem)

    def __repr__(self) -> str:
        return self.verdict


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`."""

    verdict: str
    table: Frame  # what `hazecast compare --out` writes
    notes: tuple[str, ...]  # how it was measured, and on what sample
    _result: ComparisonResult = field(compare=False)

    def save(self, path: File) -> None:
        """Write the HTML report to `path`."""
        self._result.write_report(Path(path), "Methods compared", Path(path).stem)

    def __repr__(self) -> str:
        return self.verdict
