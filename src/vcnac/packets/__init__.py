"""Frames of tokens for a network that loses, delays and reorders them. Nothing here needs a model."""

from vcnac.packets.format import cut, pack, unpack
from vcnac.packets.jitter import JitterBuffer
from vcnac.packets.redundancy import Redundancy

__all__ = ["JitterBuffer", "Redundancy", "cut", "pack", "unpack"]
