"""The .vcn file: tokens in, tokens out, through a file or a pipe. It knows no model. See docs/format.md."""

from vcnac.container.reader import Reader, describe
from vcnac.container.records import DamagedFileError, Header
from vcnac.container.recovery import recover, split_joined
from vcnac.container.writer import Writer

__all__ = ["DamagedFileError", "Header", "Reader", "Writer", "describe", "recover", "split_joined"]
