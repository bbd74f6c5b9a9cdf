"""What `train` and `mix` share."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

Data = Annotated[
    Path,
    Option(
        metavar="DIR",
        help="A folder of audio, best sorted into speech/, music/ and effects/; or a TOML file.",
    ),
]


def log_to_stderr() -> None:
    logging.basicConfig(format="vcnac: %(message)s", force=True)
    logging.getLogger("vcnac").setLevel(logging.INFO)
