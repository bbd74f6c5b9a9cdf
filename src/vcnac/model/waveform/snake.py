"""DAC's convolutional encoder and decoder, with VCNAC's strides."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

STRIDES = (2, 4, 5, 6, 8)
DILATIONS = (1, 3, 9)
REACH_FRAMES = 11
"""Neither network sees further than this to either side."""


class Snake(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.full((width, 1), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(x, torch.sin(self.frequency * x).square(), 1 / (self.frequency + 1e-9))


def _normed(layer: nn.Conv1d | nn.ConvTranspose1d, gain: float = 1) -> nn.Module:
    """Starts with `gain` and no offset. PyTorch's defaults would bury the audio within a few layers."""
    assert layer.bias is not None
    taps = layer.kernel_size[0] // layer.stride[0] if layer.transposed else layer.kernel_size[0]
    nn.init.normal_(layer.weight, std=gain / (layer.in_channels * taps) ** 0.5)
    nn.init.zeros_(layer.bias)
    return weight_norm(layer)


def _conv(inputs: int, outputs: int, kernel: int, dilation: int = 1, gain: float = 1) -> nn.Module:
    return _normed(
        nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2 * dilation, dilation=dilation), gain
    )


class ResidualUnit(nn.Sequential):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__(
            Snake(width), _conv(width, width, 7, dilation), Snake(width), _conv(width, width, 1, gain=0.03)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def snake_encoder(channels: int, width: int, outputs: int) -> nn.Sequential:
    """[batch, channels, samples] to [batch, outputs, frames]. `width` doubles at each stride."""
    layers = [_conv(channels, width, 7)]
    for stride in STRIDES:
        down = nn.Conv1d(width, 2 * width, 2 * stride, stride, padding=-(-stride // 2))
        layers += [*(ResidualUnit(width, dilation) for dilation in DILATIONS), Snake(width), _normed(down)]
        width *= 2
    return nn.Sequential(*layers, Snake(width), _conv(width, outputs, 3))


def snake_decoder(inputs: int, width: int, channels: int) -> nn.Sequential:
    """[batch, inputs, frames] to [batch, channels, samples]. `width` halves at each stride."""
    layers = [_conv(inputs, width, 7)]
    for stride in reversed(STRIDES):
        # Without the output padding, the odd stride would lose a sample.
        up = nn.ConvTranspose1d(
            width, width // 2, 2 * stride, stride, -(-stride // 2), output_padding=stride % 2
        )
        layers += [Snake(width), _normed(up), *(ResidualUnit(width // 2, dilation) for dilation in DILATIONS)]
        width //= 2
    return nn.Sequential(*layers, Snake(width), _conv(width, channels, 7, gain=0.05), nn.Tanh())


@torch.no_grad()
def mirror(encoder: nn.Sequential, decoder: nn.Sequential) -> None:
    """Starts the decoder as the encoder's transpose, in the features that both have.

    The output is then in phase with the input from the first step. Otherwise it is noise to the spectral
    losses, which remove it soonest by making the latent constant.
    """
    downs, ups = (
        [layer for layer in network if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d)]
        for network in (encoder, decoder)
    )
    # Orthogonal weights are undone by their transpose, as far as the widths allow.
    for down in downs[1:-1]:
        down.weight = nn.init.orthogonal_(torch.empty_like(down.weight))
    downs[-1].weight = F.pad(nn.init.orthogonal_(torch.empty_like(downs[-1].weight[..., :1])), (1, 1))
    for down, up in zip(downs, reversed(ups), strict=True):
        source, weight = down.weight, up.weight.clone()
        if not up.transposed:
            source = F.pad(
                source.transpose(0, 1).flip(-1), 2 * [up.kernel_size[0] // 2 - down.kernel_size[0] // 2]
            )
        shared = tuple(slice(min(sizes)) for sizes in zip(source.shape, weight.shape, strict=True))
        weight[shared] = source[shared] * (weight[shared].norm() / source[shared].norm())
        up.weight = weight
