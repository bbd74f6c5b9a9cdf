"""What `train` and `mix` share."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from vcnac.cli.messages import say

Data = Annotated[
    Path,
    Option(
        metavar="DIR",
        help="A folder of audio, best sorted into speech/, music/ and effects/; or a TOML file.",
    ),
]


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"vcnac: {record.getMessage()}")


def log_to_stderr() -> None:
    logging.getLogger("vcnac").handlers = [_Stderr()]
    logging.getLogger("vcnac").setLevel(logging.INFO)
