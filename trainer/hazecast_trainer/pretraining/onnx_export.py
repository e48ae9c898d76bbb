"""Converts a trained network to the starter's ONNX stages."""

import io
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.inference.starter_stages import (
    DECODER_OUTPUTS,
    ENCODER_OUTPUTS,
    FIT_QUALITY_SIZE,
    HISTORY_HOURS,
    NEIGHBOUR_HOURS,
    PRIOR_OUTPUTS,
    REGRESSION_MEMORY_DAYS,
    RESIDUAL_HOURS,
)
from hazecast_edge.inference.statistics import HOURS_PER_WEEK, SUMMARY_SIZE
from hazecast_edge.inference.weather_features import ENCODER_CHANNEL_COUNT, PAST_WEATHER_HOURS
from hazecast_trainer.features.model_export import merge_graphs
from hazecast_trainer.models.onnx_builder import OPSETS
from hazecast_trainer.pretraining.corpus import TARGETS
from hazecast_trainer.pretraining.decoder import Decoder
from hazecast_trainer.pretraining.layers import ResidualBlock
from hazecast_trainer.pretraining.network import StarterNetwork
from hazecast_trainer.pretraining.smoke_floor import SmokeFloor

_MIN_COMPRESSED_SIZE = 256  # elements; smaller constants stay in single precision


class _PublishedDecoder(nn.Module):
    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder, self.smoke_floor = decoder, SmokeFloor()

    def forward(self, *inputs: Tensor) -> Tensor:
        history, *_, target = inputs
        return self.smoke_floor(self.decoder(*inputs).relu(), history, target)


class _ConvolutionBlock(nn.Module):
    """A `ResidualBlock` as convolutions, which ONNX Runtime runs faster than shifted copies."""

    def __init__(self, block: ResidualBlock) -> None:
        super().__init__()
        delays, width = torch.tensor([0, *block.delays]), block.project.in_features
        taps = block.mix.weight.detach().view(width, len(delays), width)[:, delays.argsort(descending=True)]
        self.mix, self.mix_bias = taps.mT.contiguous(), block.mix.bias.detach()
        self.project, self.project_bias = (
            block.project.weight.detach()[..., None],
            block.project.bias.detach(),
        )
        self.padding = int(delays.max()), -int(delays.min())

    def forward(self, hidden: Tensor) -> Tensor:
        channels = hidden.transpose(1, 2)
        before, after = self.padding
        padded = channels if before == after else functional.pad(channels, (before - after, 0))
        mixed = functional.conv1d(padded, self.mix, self.mix_bias, padding=after, dilation=before)
        return (
            channels + functional.conv1d(functional.silu(mixed), self.project, self.project_bias)
        ).transpose(1, 2)


def convert_network(network: StarterNetwork) -> onnx.ModelProto:
    """Return one graph with the starter's three stages, and no metadata."""
    network = deepcopy(network)
    for blocks in (network.encoder.blocks, network.decoder.blocks):
        for index, block in enumerate(blocks):
            blocks[index] = _ConvolutionBlock(block)
    encoder_shapes = {
        "weather": (PAST_WEATHER_HOURS + LEADS, ENCODER_CHANNEL_COUNT),
        "weather_target": (len(TARGETS),),
    }
    decoder_shapes = {
        "history": (HISTORY_HOURS,),
        "neighbours": (NEIGHBOUR_HOURS,),
        "summary": (SUMMARY_SIZE,),
        "weekly_profile": (HOURS_PER_WEEK,),
        "regression": (len(REGRESSION_MEMORY_DAYS), RESIDUAL_HOURS + LEADS),
        "fit_quality": (FIT_QUALITY_SIZE,),
        "weather_embedding": (LEADS + 1, network.encoder.embedding.out_features),
        "target": (len(TARGETS),),
    }
    return merge_graphs(
        [
            _build_prior_graph(network),
            _trace_module(network.encoder, encoder_shapes, ENCODER_OUTPUTS, ("weather", "basis", "present")),
            _trace_module(_PublishedDecoder(network.decoder), decoder_shapes, DECODER_OUTPUTS),
        ]
    )


def _build_prior_graph(network: StarterNetwork) -> onnx.GraphProto:
    arrays = [tensor.detach().numpy() for tensor in (network.prior_mean, network.prior_log_precision.exp())]
    nodes, outputs = [], []
    for name, array in zip(PRIOR_OUTPUTS, arrays, strict=True):
        nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
        outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape))
    return helper.make_graph(nodes, "prior", [], outputs)


def _trace_module(
    module: nn.Module,
    input_shapes: Mapping[str, tuple[int, ...]],
    output_names: Sequence[str],
    variable_length_names: Sequence[str] = (),
) -> onnx.GraphProto:
    axes = {
        name: {0: "B", 1: "hour"} if name in variable_length_names else {0: "B"}
        for name in (*input_shapes, *output_names)
    }
    traced = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), TemporaryDirectory() as directory:
        # The newer exporter cannot write opset 17, which the site stages use.
        torch.onnx.export(
            module.eval(),
            tuple(torch.ones(2, *shape) for shape in input_shapes.values()),
            traced,
            input_names=[*input_shapes],
            output_names=[*output_names],
            dynamic_axes=axes,
            opset_version=OPSETS[""],
            dynamo=False,
        )
        # The basic level folds constants, and writes only standard operators.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(directory, "folded.onnx"))
        onnxruntime.InferenceSession(traced.getvalue(), options)
        graph = onnx.load(options.optimized_model_filepath).graph
    _compress_constants(graph)
    return graph


def _compress_constants(graph: onnx.GraphProto) -> None:
    """Store large constants as int8 where that is exact, else as float16. Loading casts them back."""
    for constant in graph.initializer:
        array, name = numpy_helper.to_array(constant), constant.name
        if array.dtype == np.float32 and array.size >= _MIN_COMPRESSED_SIZE:
            stored_type = np.int8 if np.isin(array, (0, 1)).all() else np.float16
            constant.CopyFrom(numpy_helper.from_array(array.astype(stored_type), f"{name} stored"))
            graph.node.insert(0, helper.make_node("Cast", [constant.name], [name], to=onnx.TensorProto.FLOAT))
