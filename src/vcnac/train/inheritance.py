"""Starts a closed-loop model from the weights of an open-loop one, such as `v2` from `v1`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.model.base import Model
from vcnac.model.config import ModelConfig
from vcnac.model.spectral.open_loop import SHAPER_BANDS
from vcnac.model.spectral.refiners import OUTPUTS
from vcnac.model.spectral.transforms import CELLS, Bands
from vcnac.model.weights import build_model

FIRST_CODEBOOK = "skeleton.quantiser.stages.0.codebook"


def inherited(parent: Model, config: ModelConfig, seed: int) -> dict[str, Tensor]:
    """Weights for `config`: the parent's wherever they fit or can be stretched to, and new ones elsewhere."""
    assert config.closed_loop
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        new = build_model(config).state_dict()
        finisher = f"refiners.{len(config.closed_loop.whole_rounds) - 1}"
        old = {
            name.removeprefix("rounds.").replace("finisher", finisher): tensor
            for name, tensor in parent.state_dict().items()
        }
        # The focus's bits now go to the first stage, whose new entries start beside the old.
        entries = old[FIRST_CODEBOOK][torch.arange(len(new[FIRST_CODEBOOK])) % len(old[FIRST_CODEBOOK])]
        jitter = 0.15 * entries.norm(dim=-1, keepdim=True) * torch.randn_like(entries)
        old[FIRST_CODEBOOK] = entries + F.pad(
            jitter[len(old[FIRST_CODEBOOK]) :], (0, 0, len(old[FIRST_CODEBOOK]), 0)
        )
    del old["noise.signs"]  # v1's noise is not sparse
    old["stream_decoder.embed_focus"] = old["stream_decoder.embed_focus"][:1]
    for part in ("doubt.weight", "doubt.bias", "embed.weight"):
        old[f"second_envelope.{part}"] = old[f"envelope.{part}"]
    for part in ("weight", "bias"):
        # v1 learned to turn the noise off within the focus, so far that no gradient could bring it back.
        by_output = old[f"{finisher}.head.{part}"].unflatten(0, (OUTPUTS, -1)).clone()
        by_output[1] *= 0.25
        old[f"{finisher}.head.{part}"] = by_output.flatten(0, 1)
    finer = Bands(config.closed_loop.gain_bands, SHAPER_BANDS, top_hz=1)
    old["shaper.embed.weight"] = (
        old["shaper.embed.weight"].unflatten(1, (CELLS, -1)) @ finer.averages
    ).flatten(1)
    for name in ("shaper.head.weight", "shaper.head.bias"):
        by_band = old[name][1:].view(3 * CELLS, SHAPER_BANDS, -1)  # less the gate's output
        old[name] = (finer.triangles @ by_band).flatten(0, 1).squeeze(-1)
    for name in new.keys() - old.keys():  # What is added to the guide starts by adding nothing.
        if name.startswith(("skeleton.", "stream_")) and ".mlp.down." in name:
            new[name] = torch.zeros_like(new[name])
    return {name: old[name] if name in old and old[name].shape == t.shape else t for name, t in new.items()}
