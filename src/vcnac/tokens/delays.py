"""The delay pattern: a model predicts one column at a time, yet each token follows its frame's earlier ones.

a0 a1 a2        a0 a1 a2 .  .
b0 b1 b2   ->   .  b0 b1 b2 .
c0 c1 c2        .  .  c0 c1 c2
"""

import torch
from torch import Tensor

from vcnac.tokens.batches import PAD


def delay(tokens: Tensor, pad: int = PAD) -> Tensor:
    """[..., codebooks, frames] to [..., codebooks, frames + codebooks - 1], with codebook k late by k."""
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
