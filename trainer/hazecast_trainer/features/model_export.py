"""Merges a model's stages into one ONNX file, with its metadata and check vectors."""

from collections.abc import Mapping, Sequence
from itertools import count

import msgspec
import onnx
from onnx import helper

from hazecast_edge import __version__
from hazecast_edge.inference.metadata import METADATA_KEY, CheckVector, ModelMetadata
from hazecast_edge.inference.model_file import Model
from hazecast_trainer.models.onnx_builder import IR_VERSION, OPSETS

Waveform = tuple[float, float]  # a midpoint and an amplitude

_DEFAULT_WAVEFORM = (20, 12)


def export_model(
    site_graph: onnx.ModelProto,
    starter: Model | None,
    metadata: ModelMetadata,
    waveforms: Mapping[str, Waveform],
    outlook_waveforms: Sequence[Waveform] = (),
) -> bytes:
    """Return the file that holds `starter` and a site stage for each output `forecast_<target>`.

    `waveforms`, by channel, and `outlook_waveforms` define the check vectors' inputs.
    """
    metadata = msgspec.structs.replace(
        metadata,
        starter_targets=starter.info.starter_targets if starter else (),
        trained_targets=tuple(output.name.removeprefix("forecast_") for output in site_graph.graph.output),
    )
    starter_graphs = [onnx.load_model_from_string(starter.data).graph] if starter else []
    return _serialize_model(
        merge_graphs([*starter_graphs, site_graph.graph]), metadata, waveforms, outlook_waveforms
    )


def export_starter(model: onnx.ModelProto, metadata: ModelMetadata) -> bytes:
    """Return the file for `model`, which holds only the starter's stages."""
    return _serialize_model(model, metadata, {}, ())


def merge_graphs(graphs: Sequence[onnx.GraphProto]) -> onnx.ModelProto:
    """Return `graphs` side by side. Inputs of one name are shared, and inner tensors get short new names."""
    merged, numbers = helper.make_graph([], "hazecast", [], []), count()
    for graph in graphs:
        names = {port.name: port.name for port in (*graph.input, *graph.output)} | {"": ""}
        for name in (
            *(constant.name for constant in graph.initializer),
            *(n for node in graph.node for n in node.output),
        ):
            names.setdefault(name, f"{next(numbers):x}")
        known_inputs = {port.name for port in merged.input}
        merged.input.extend(port for port in graph.input if port.name not in known_inputs)
        merged.output.extend(graph.output)
        for constant in graph.initializer:
            merged.initializer.append(constant)
            merged.initializer[-1].name = names[constant.name]
        for node in graph.node:
            inputs, outputs = ([names[name] for name in side] for side in (node.input, node.output))
            merged.node.append(helper.make_node(node.op_type, inputs, outputs, domain=node.domain))
            merged.node[-1].attribute.extend(node.attribute)
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    return helper.make_model(
        merged,
        ir_version=IR_VERSION,
        opset_imports=opsets,
        producer_name="hazecast",
        producer_version=__version__,
    )


def _serialize_model(
    model: onnx.ModelProto,
    metadata: ModelMetadata,
    waveforms: Mapping[str, Waveform],
    outlook_waveforms: Sequence[Waveform],
) -> bytes:
    def serialize_with(embedded: ModelMetadata) -> bytes:
        helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(embedded).decode()})
        return bytes(model.SerializeToString(deterministic=True))

    draft, vectors = Model(serialize_with(metadata)), []
    for target in metadata.targets:
        own = [waveforms.get(channel, _DEFAULT_WAVEFORM) for channel in metadata.list_channels(target)]
        vectors.append(
            CheckVector(metadata.window, own, own, [*outlook_waveforms], target=target, has_weather=True)
        )
        if target == metadata.targets[0]:
            vectors += [
                CheckVector(30, own, [], [], target=target),
                CheckVector(1, own[:1], [], [], target=target),
            ]

    def record_output(vector: CheckVector) -> CheckVector:
        expected = [round(value, 3) for value in draft.evaluate_vector(vector).tolist()]
        return msgspec.structs.replace(vector, expected=expected)

    return serialize_with(msgspec.structs.replace(metadata, vectors=tuple(map(record_output, vectors))))
