"""Clips of any length, cut, stacked and delayed for training."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vcnac.codes import Codes
from vcnac.dsp import rates
from vcnac.dsp.rates import PAD


class PaddedBatch(NamedTuple):
    tokens: Tensor
    """[clips, the most codebooks, the most frames], or [clips, groups, codebooks, frames]."""
    mask: Tensor
    """[clips, frames]: true where the frame is the clip's own."""
    layouts: list[str]


def crop(codes: Codes, start: int, frames: int) -> Codes:
    """`frames` frames from frame `start`, or as many as are left."""
    length = _length(codes)
    if not rates.is_whole(start) or not 0 <= start < length:
        raise ValueError(f"start must be one of the clip's {length} frames, not {start!r}")
    rates.check_count("frames", frames)
    tokens = codes.tokens[..., start : start + frames].clone()  # A view would keep the whole clip in memory.
    left = codes.samples - rates.sample_count(start, codes.sample_rate)
    samples = min(left, rates.sample_count(tokens.shape[-1], codes.sample_rate))
    return Codes(tokens, codes.layout, codes.sample_rate, samples, codes.model)


def random_crop(codes: Codes, frames: int, generator: torch.Generator | None = None) -> Codes:
    """`frames` frames from anywhere in the clip, or all of a shorter one."""
    rates.check_count("frames", frames)
    starts = max(_length(codes) - frames, 0) + 1
    return crop(codes, int(torch.randint(starts, (), generator=generator)), frames)


def pad_batch(clips: Sequence[Codes], pad: int = PAD) -> PaddedBatch:
    """Stacks clips, with `pad` wherever one has no token. It serves as a DataLoader's `collate_fn`."""
    if isinstance(clips, Codes) or not clips:
        raise ValueError("a batch needs a list of one or more Codes")
    frames = [_length(clip) for clip in clips]
    if len({clip.tokens.shape[:-2] for clip in clips}) > 1:
        raise ValueError(
            f"a batch needs layouts with one number of groups, not {sorted({c.layout for c in clips})}; "
            "batch them apart, or make the store with --downmix"
        )
    if len(models := {clip.model for clip in clips if clip.model}) > 1:
        raise ValueError(f"a batch needs the tokens of one model, not of {sorted(models)}")
    codebooks = max(clip.tokens.shape[-2] for clip in clips)
    tokens = clips[0].tokens.new_full((len(clips), *clips[0].tokens.shape[:-2], codebooks, max(frames)), PAD)
    for room, clip in zip(tokens, clips, strict=True):
        room[..., : clip.tokens.shape[-2], : clip.tokens.shape[-1]] = clip.tokens
    lengths = tokens.new_tensor(frames)
    mask = torch.arange(max(frames), device=tokens.device) < lengths[:, None]
    return PaddedBatch(tokens.masked_fill_(tokens == PAD, pad), mask, [clip.layout for clip in clips])


def delay(tokens: Tensor, pad: int = PAD) -> Tensor:
    """[..., codebooks, frames] to [..., codebooks, frames + codebooks - 1], with codebook k late by k.

    A model then predicts one column at a time, yet each token follows its frame's earlier ones.

    a0 a1 a2        a0 a1 a2 .  .
    b0 b1 b2   ->   .  b0 b1 b2 .
    c0 c1 c2        .  .  c0 c1 c2
    """
    codebooks, frames = _sizes(tokens)
    delayed = tokens.new_full((*tokens.shape[:-1], frames + codebooks - 1), pad)
    return delayed.scatter(-1, _columns(tokens, frames), tokens)


def undelay(delayed: Tensor) -> Tensor:
    """The inverse of `delay`. Of an unfinished sequence, it gives the frames that are complete."""
    codebooks, columns = _sizes(delayed)
    return delayed.gather(-1, _columns(delayed, max(columns - codebooks + 1, 0)))


def _sizes(tokens: Tensor) -> torch.Size:
    if not isinstance(tokens, Tensor) or tokens.ndim < 2 or not tokens.shape[-2]:
        raise ValueError("the delay pattern takes a tensor [..., codebooks, frames], such as `codes.tokens`")
    return tokens.shape[-2:]


def _columns(tokens: Tensor, frames: int) -> Tensor:
    """Where each token stands once delayed."""
    lateness = torch.arange(tokens.shape[-2], device=tokens.device)[:, None]
    return (lateness + torch.arange(frames, device=tokens.device)).expand(*tokens.shape[:-1], frames)


def _length(codes: Codes) -> int:
    if not isinstance(codes, Codes):
        raise ValueError(f"a clip must be Codes, not {type(codes).__name__}; use Codes(tokens, layout)")
    return codes.tokens.shape[-1]
