"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

PIPE = Path("-")

Output = Annotated[
    str | None, Option("--output", "-o", metavar="OUT", help="A file, a folder, or -.  [default: beside IN]")
]
Model = Annotated[
    str | None, Option(metavar="NAME|PATH", help="A shipped model, such as v1, or a trained one.")
]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda, ...  [default: a CUDA GPU if there is one]")
]
Data = Annotated[
    Path,
    Option(
        metavar="DIR",
        help="A folder of audio, best sorted into speech/, music/ and effects/; or a TOML file.",
    ),
]
Bitrate = Annotated[
    float | None, Option(metavar="KBPS", help="kbit/s, over all channels.  [default: 7.85 for each group]")
]
Codebooks = Annotated[
    int | None, Option(metavar="N", help="Instead of --bitrate: tokens a frame, for each group.")
]
SourceLayout = Annotated[
    str | None, Option(metavar="NAME", help="What the channels are, whatever a file says.")
]
Effort = Annotated[int, Option(metavar="N", help="1 to 32: more is slower and a little better.")]
Force = Annotated[bool, Option("--force", "-f", help="Replace existing outputs.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors and warnings.")]
