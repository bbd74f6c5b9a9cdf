"""Discriminators and their least-squares losses: DAC's, and lighter ones for the band of the voice."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from vcnac.dsp.distances import stft
from vcnac.train.speech_features import voice_band

PERIODS = (2, 3, 5, 7, 11)
WINDOWS = (2048, 1024, 512)
BAND_EDGES = (0, 0.1, 0.25, 0.5, 0.75, 1)
VOICE_WINDOWS = (1024, 256, 64)
"""At 16 kHz. The longest shows harmonics, and the shortest single pulses."""

type Maps = list[Tensor]
"""One discriminator's feature maps, the last of them its logits."""


def _conv(inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int] = (1, 1)) -> nn.Module:
    return weight_norm(nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2)))


class _Stack(nn.ModuleList):
    def forward(self, x: Tensor) -> Maps:
        return [x := F.leaky_relu(layer(x), 0.1) for layer in self]


class PeriodDiscriminator(nn.Module):
    def __init__(self, period: int, width: int) -> None:
        super().__init__()
        self.period = period
        widths = [1, width, 4 * width, 16 * width, 32 * width]
        strided = [_conv(a, b, (5, 1), (3, 1)) for a, b in pairwise(widths)]
        self.layers = _Stack([*strided, _conv(widths[-1], widths[-1], (5, 1))])
        self.logits = _conv(widths[-1], 1, (3, 1))

    def forward(self, audio: Tensor) -> Maps:
        padded = F.pad(audio[:, None], (0, -audio.shape[-1] % self.period), "reflect")
        maps = self.layers(padded.unflatten(-1, (-1, self.period)))
        return [*maps, self.logits(maps[-1])]


class BandDiscriminator(nn.Module):
    def __init__(self, window: int, width: int) -> None:
        super().__init__()
        self.window = window
        self.edges = [int(edge * (window // 2 + 1)) for edge in BAND_EDGES[1:-1]]
        self.bands = nn.ModuleList(
            _Stack(
                [
                    _conv(2, width, (3, 9)),
                    *(_conv(width, width, (3, 9), (1, 2)) for _ in range(3)),
                    _conv(width, width, (3, 3)),
                ]
            )
            for _ in BAND_EDGES[1:]
        )
        self.logits = _conv(width, 1, (3, 3))

    def forward(self, audio: Tensor) -> Maps:
        spectrum = torch.view_as_real(stft(audio, self.window)).permute(0, 3, 2, 1)  # [clips, 2, steps, bins]
        bands = [
            stack(band) for stack, band in zip(self.bands, spectrum.tensor_split(self.edges, -1), strict=True)
        ]
        return [
            *(x for maps in bands for x in maps),
            self.logits(torch.cat([maps[-1] for maps in bands], -1)),
        ]


class SpectrogramDiscriminator(nn.Module):
    """Sees magnitudes alone, and so learns in far fewer steps than one that must discover them."""

    def __init__(self, window: int, width: int) -> None:
        super().__init__()
        self.window, strided = window, [_conv(width, width, (3, 5), (2, 2)) for _ in range(3)]
        self.layers = _Stack([_conv(3, width, (3, 5), (1, 2)), *strided, _conv(width, width, (3, 3))])
        self.logits = _conv(width, 1, (3, 3))

    def forward(self, audio: Tensor) -> Maps:
        power = torch.view_as_real(stft(audio, self.window).mT).square().sum(-1) / self.window + 1e-8
        height = torch.linspace(-1, 1, power.shape[-1], device=audio.device).expand_as(power)
        maps = self.layers(torch.stack([power.log() / 3 + 3, 4 * power**0.2, height], -1).permute(0, 3, 1, 2))
        return [*maps, self.logits(maps[-1])]


class Discriminators(nn.Module):
    """DAC's judge one channel at a time, and the others a downmix. Calling the module gives its own loss."""

    def __init__(self, width: int, kind: str = "dac") -> None:
        super().__init__()
        self.whole_band = kind == "dac"
        if self.whole_band:
            periods = [PeriodDiscriminator(period, width) for period in PERIODS]
            self.judges = nn.ModuleList([*periods, *(BandDiscriminator(size, width) for size in WINDOWS)])
        else:
            self.judges = nn.ModuleList(SpectrogramDiscriminator(size, width) for size in VOICE_WINDOWS)

    def forward(self, decoded: Tensor, source: Tensor) -> Tensor:
        pairs = self._judge(decoded.detach(), source)
        return _total([fake[-1].square().mean() + (1 - real[-1]).square().mean() for fake, real in pairs])

    def codec_losses(self, decoded: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """The adversarial and the feature-matching loss, with no gradient for the discriminators."""
        self.requires_grad_(False)
        pairs = self._judge(decoded, source)
        self.requires_grad_(True)
        adversarial = [(1 - fake[-1]).square().mean() for fake, _ in pairs]
        matching = [
            F.l1_loss(a, b) for fake, real in pairs for a, b in zip(fake[:-1], real[:-1], strict=True)
        ]
        return _total(adversarial), _total(matching)

    def _judge(self, decoded: Tensor, source: Tensor) -> list[tuple[Maps, Maps]]:
        # Both get the source's gain. Scaled apart, as in DAC, the noise in an unused speaker would be
        # raised to full scale, and a wrong level would go unseen.
        gain = 0.8 / (source.abs().amax((1, 2), keepdim=True) + 1e-9)
        pair = ((x - x.mean(-1, keepdim=True)) * gain for x in (decoded, source))
        fake, real = (x.flatten(0, 1) if self.whole_band else voice_band(x[::2]) for x in pair)
        return [(judge(fake), judge(real)) for judge in self.judges]


def _total(terms: list[Tensor]) -> Tensor:
    return torch.stack(terms).float().sum()
