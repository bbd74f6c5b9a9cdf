"""The .vcn file: tokens in, tokens out, through a file or a pipe. It knows no model. See docs/format.md."""

from vcnac.container.extras import TagsTooLargeError
from vcnac.container.header import Header, Picture
from vcnac.container.reader import Reader, describe
from vcnac.container.recovery import recover, split_joined
from vcnac.container.writer import Writer
from vcnac.errors import DamagedFileError

__all__ = [
    "DamagedFileError",
    "Header",
    "Picture",
    "Reader",
    "TagsTooLargeError",
    "Writer",
    "describe",
    "recover",
    "split_joined",
]
