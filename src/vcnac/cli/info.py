"""`vcnac info`."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vcnac.cli.options import PIPE
from vcnac.errors import naming
from vcnac.model.shipped import described, shipped_name

_TEXT = """\
layout       {layout}
sample rate  {sample_rate} Hz
duration     {duration:.3f} s ({samples} samples, {frames} frames)
bitrate      {bitrate:.2f} kbit/s ({tokens})
size         {bytes} bytes ({file_bitrate:.2f} kbit/s)
model        {model}
format       version {version}, all checksums good"""


def info(
    source: Annotated[Path, Argument(metavar="FILE", help="A .vcn file, or - for stdin.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Verify a .vcn file and describe it.

    \b
    vcnac info song.vcn --json
    """
    from vcnac.container import describe

    with nullcontext(sys.stdin.buffer) if source == PIPE else source.open("rb") as file, naming(source):
        facts = describe(file)
    if as_json:
        print(json.dumps(facts | {"model_name": shipped_name(facts["model"])}))
        return
    tokens = f"{'up to ' if facts['varies'] else ''}{facts['codebooks']} codebooks"
    tokens += f" in each of {facts['groups']} groups" if facts["groups"] > 1 else ""
    print(_TEXT.format_map(facts | {"model": described(facts["model"]), "tokens": tokens}))
    for name, value in facts["tags"].items():
        # Tags are other people's text: control characters must not reach the terminal.
        print("".join(letter if letter.isprintable() else " " for letter in f"tag          {name}: {value}"))
