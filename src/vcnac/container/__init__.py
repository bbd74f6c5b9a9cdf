"""The .vcn file: tokens in, tokens out, through a file or a pipe. It knows no model. See docs/format.md."""

from vcnac.container.reader import Reader, describe
from vcnac.container.records import Header, TagsTooLargeError
from vcnac.container.recovery import recover, split_joined
from vcnac.container.writer import Writer
from vcnac.errors import DamagedFileError

__all__ = [
    "DamagedFileError",
    "Header",
    "Reader",
    "TagsTooLargeError",
    "Writer",
    "describe",
    "recover",
    "split_joined",
]
