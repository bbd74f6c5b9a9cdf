"""The distance between two voices as the first layers of a pretrained speech model hear them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LAYERS = 3
"""Later ones know the words but no longer the sound."""

DECIMATION, REACH = 3, 48


def voice_band(audio: Tensor) -> Tensor:
    """[clips, channels, samples] to a downmix at 16 kHz."""
    time = torch.arange(-REACH, REACH + 1, device=audio.device)
    taps = (time * (0.92 / DECIMATION)).sinc() * (time * (torch.pi / 2 / REACH)).cos().square()
    downmix = audio.sum(1, keepdim=True) / audio.shape[1] ** 0.5
    with torch.autocast(audio.device.type, enabled=False):
        return F.conv1d(downmix, (taps / taps.sum())[None, None], stride=DECIMATION)[:, 0]


class SpeechFeatures(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            from transformers import Wav2Vec2Model
        except ImportError as error:
            raise ValueError("the loss 'speech_features' needs: pip install transformers") from error
        whole = Wav2Vec2Model.from_pretrained(name, num_hidden_layers=LAYERS, dtype=torch.float32)
        self.network = whole.eval().requires_grad_(False)

    def forward(self, decoded: Tensor, source: Tensor) -> Tensor:
        """Both are [clips, channels, samples]. The source has a power of about 1."""
        # In a film that is the dialogue, which a downmix would bury under the music.
        loudest = source.square().sum(-1, keepdim=True).argmax(1, keepdim=True)
        got, wanted = (self.network(voice_band(x.take_along_dim(loudest, 1))) for x in (decoded, source))
        errors = [
            (got[layer] - wanted[layer]).abs().mean() / wanted[layer].abs().mean()
            for layer in ("extract_features", "last_hidden_state")
        ]
        return torch.stack(errors).float().mean()
