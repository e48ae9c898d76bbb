"""Encodes hourly weather as a basis for the ridge regression, and as an embedding for the decoder."""

import math

import torch
from torch import Tensor, nn

from hazecast_edge.data.forecasts import LEADS
from hazecast_trainer.pretraining.corpus import TARGETS
from hazecast_trainer.pretraining.layers import Architecture, ResidualBlock, split_missing

_WEATHER_FEATURE_COUNT = 12 + 6 + 8  # values, masks and calendar harmonics


class WeatherEncoder(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.encoder_width
        self.input = nn.Linear(_WEATHER_FEATURE_COUNT, width)
        self.target_offset = nn.Linear(len(TARGETS), width, bias=False)
        nn.init.normal_(self.target_offset.weight, std=0.01)
        self.blocks = nn.Sequential(
            *(ResidualBlock(width, (dilation,)) for dilation in architecture.encoder_dilations)
        )
        self.basis = nn.Linear(width, architecture.basis_size)
        self.embedding = nn.Linear(width, architecture.decoder_width)
        self.register_buffer(
            "frequencies",
            math.pi / 12 * torch.tensor([[1.0], [1], [2], [2], [1 / 7], [1 / 7], [2 / 7], [2 / 7]]),
        )
        self.register_buffer("phases", math.pi / 2 * torch.tensor([[0.0], [1]]).repeat(4, 1))
        self.register_buffer("amplitudes", torch.tensor([[1.0]] * 4 + [[0.4]] * 4))

    def forward(self, weather: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode `weather` [B, hour, channel] for a one-hot `target` [B, TARGETS].

        Returns the basis [B, hour, basis], a mask [B, hour, 1] of the hours that have weather, and the
        embedding [B, 1 + LEADS, decoder width] of the last hours, which is 0 where they have none.
        """
        channels = weather.transpose(1, 2)  # 0-6: WEATHER_CHANNELS; 7-10: normals; 11: hour of the week
        temperature, dew_point, _, speed, rain = (channels[:, index : index + 1] for index in range(5))
        wind_scale = channels[:, 10:11].abs() + 0.05
        speed, wind = speed.abs() / wind_scale, channels[:, 5:7] / wind_scale
        values = [
            (channels[:, :3] - channels[:, 7:10]) / 4,
            (temperature - dew_point) / 7 - 1,
            (temperature - 15) / 12,
            torch.log(1 + 4 * rain.abs()),
            speed - 1,
            torch.log(speed + 0.25),
            wind,
            wind / (speed + 0.2),
        ]
        known = split_missing(channels[:, :6])[1]
        calendar = torch.sin(channels[:, 11:] * self.frequencies + self.phases) * self.amplitudes
        features = torch.cat([split_missing(torch.cat(values, 1))[0].clamp(-5, 5), known, calendar], 1)
        hidden = self.blocks(self.input(features.transpose(1, 2)) + self.target_offset(target)[:, None])
        present = known.amax(1)[:, :, None]
        embedding = self.embedding(hidden[:, -LEADS - 1 :]) * present[:, -LEADS - 1 :]
        return self.basis(hidden), present, embedding
