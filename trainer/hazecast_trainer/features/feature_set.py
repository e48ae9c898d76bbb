"""Containers for named features, and the masked means from which most features are computed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.forecasts import LEADS, OUTPUTS
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_trainer.models.onnx_builder import Graph, Tensor, concat_tensors

Span = tuple[int, int]  # a half-open range of hours before the origin
LEAD_HOURS = np.arange(1, LEADS + 1)


class GraphInputs(NamedTuple):
    """The symbolic counterpart of `ModelInputs`. The field names are the ONNX input names."""

    own: Tensor
    others: Tensor
    outlook: Tensor
    calendar: Tensor
    history: Tensor
    base: Tensor


def create_graph_inputs(metadata: ModelMetadata) -> GraphInputs:
    """Return the inputs of a new graph, with the shapes that `metadata` describes."""
    graph, history_shape = Graph(), (metadata.site_hours, len(metadata.channels))
    shapes = (
        history_shape,
        history_shape,
        (LEADS, len(metadata.outlook_channels)),
        (3,),
        (metadata.window,),
        (LEADS, len(OUTPUTS)),
    )
    return GraphInputs(
        *(graph.add_input(name, *shape) for name, shape in zip(GraphInputs._fields, shapes, strict=True))
    )


@dataclass
class FeatureColumns:
    """Blocks of named features. Axis 1 of each block is the feature axis."""

    names: list[str] = field(default_factory=list)
    blocks: list[Tensor] = field(default_factory=list)

    def add_block(self, block: Tensor, *names: str) -> None:
        self.blocks.append(block)
        self.names.extend(names)

    def __add__(self, other: FeatureColumns) -> FeatureColumns:
        return FeatureColumns(self.names + other.names, self.blocks + other.blocks)

    def find_columns(self, *prefixes: str) -> Ints:
        """Return the indices of the features whose names start with one of `prefixes`."""
        return np.flatnonzero([name.startswith(prefixes) for name in self.names])

    def to_tensor(self) -> Tensor:
        """Return the blocks concatenated along the feature axis."""
        return concat_tensors(self.blocks, axis=1)


@dataclass
class FeatureSet:
    """Features of the origin, and features of each predicted hour."""

    context: FeatureColumns = field(default_factory=FeatureColumns)  # [B, feature]
    by_lead: FeatureColumns = field(default_factory=FeatureColumns)  # [B, feature, lead]

    def __add__(self, other: FeatureSet) -> FeatureSet:
        return FeatureSet(self.context + other.context, self.by_lead + other.by_lead)


def format_span_names(prefix: str, spans: Sequence[Span]) -> list[str]:
    """Return a feature name for each span, such as "target 24-48 h ago"."""
    return [f"{prefix} {f'{start}-{end}' if end > start + 1 else start} h ago" for start, end in spans]


def create_hour_ages(graph: Graph, hour_count: int) -> Tensor:
    """Return the hours before the origin, as [hour, 1].

    Kernels derived from this are constant-folded when the file is loaded, so they add nothing to its size.
    """
    return graph.add_float16(np.arange(hour_count)[::-1, None])


def create_span_kernels(graph: Graph, spans: Sequence[Span], hour_count: int) -> Tensor:
    """Return averaging weights [hour, span]. Their small tails give an empty span the nearest values."""
    start, end = np.array(spans).T
    ages = create_hour_ages(graph, hour_count)
    distance_outside: Tensor = (abs(ages - (start + end - 1) / 2) - (end - start - 1) / 2).relu()
    return ((distance_outside * 10 + 1).log() * -2.5).exp()


def compute_span_means(values: Tensor, mask: Tensor, spans: Sequence[Span], hour_count: int) -> Tensor:
    """Return the masked means [..., span] of `values` [..., hour], or 0 if `mask` is all 0.

    `values` must be 0 wherever `mask` is.
    """
    kernels = create_span_kernels(values.graph, spans, hour_count)
    return (values @ kernels) / (mask @ kernels + 1e-8)


def expand_to_leads(values: Tensor, slopes: Floats, offsets: Floats) -> Tensor:
    """Return [B, feature, lead]: `values` [B, n] times `slopes` [n, feature, lead], plus `offsets`."""
    return (values @ slopes.reshape(len(slopes), -1) + offsets.ravel()).reshape(0, -1, LEADS)
