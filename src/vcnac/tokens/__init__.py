"""Tokens for generative models: stores of them, and what a model needs to learn them. See docs/tokens.md.

Nothing named here needs PyAV. Reading audio is left to `vcnac.tokens.tokeniser`.
"""

from vcnac.dsp.rates import PAD
from vcnac.tokens.batches import PaddedBatch, crop, delay, pad_batch, random_crop, undelay
from vcnac.tokens.latents import (
    LatentBatch,
    codebook_vectors,
    continuous_latent,
    encode_latents,
    quantised_latent,
)
from vcnac.tokens.store import TokenStore
from vcnac.tokens.writer import write_store

__all__ = [
    "PAD",
    "LatentBatch",
    "PaddedBatch",
    "TokenStore",
    "codebook_vectors",
    "continuous_latent",
    "crop",
    "delay",
    "encode_latents",
    "pad_batch",
    "quantised_latent",
    "random_crop",
    "undelay",
    "write_store",
]
