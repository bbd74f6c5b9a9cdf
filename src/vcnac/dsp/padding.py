"""Brings tokens [..., codebooks, frames] of different numbers of codebooks together, with PAD."""

from collections.abc import Sequence

import numpy as np

from vcnac.dsp.rates import PAD


def widened(tokens: np.ndarray, codebooks: int) -> np.ndarray:
    wide = np.full((*tokens.shape[:-2], codebooks, tokens.shape[-1]), PAD, np.int64)
    wide[..., : tokens.shape[-2], :] = tokens
    return wide


def concatenated(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """One after the other in time."""
    codebooks = max(piece.shape[-2] for piece in pieces)
    return np.concatenate([widened(piece, codebooks) for piece in pieces], -1)
