"""A neural audio codec with one model and one set of codebooks for mono, stereo and 5.1."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vcnac import packets as packets
    from vcnac.codec import Codec, load
    from vcnac.codes import Codes
    from vcnac.streaming import StreamDecoder, StreamEncoder, step
    from vcnac.tokens import TokenStore as TokenStore  # Not in __all__: it needs the extra `tokens`.

__all__ = ["Codec", "Codes", "StreamDecoder", "StreamEncoder", "load", "step"]

_HOMES = {
    "Codec": "codec",
    "load": "codec",
    "Codes": "codes",
    "StreamDecoder": "streaming",
    "StreamEncoder": "streaming",
    "step": "streaming",
    "TokenStore": "tokens",
}


def __getattr__(name: str) -> Any:
    # PyTorch takes a second to import, and `vcnac --help` and `vcnac info` do not need it.
    if name == "packets":
        return import_module("vcnac.packets")
    if name not in _HOMES:
        raise AttributeError(f"module 'vcnac' has no attribute {name!r}")
    return getattr(import_module(f"vcnac.{_HOMES[name]}"), name)
