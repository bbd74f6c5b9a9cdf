"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Model = Annotated[Path | None, Option(help="A trained model.  [default: the shipped weights]")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda, ...  [default: a GPU if there is one]")
]
Force = Annotated[bool, Option("--force", "-f", help="Replace existing outputs.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors and warnings.")]
