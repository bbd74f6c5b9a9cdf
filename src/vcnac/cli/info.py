"""`vcnac info`."""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from vcnac.cli.messages import print_error, say, warn
from vcnac.cli.options import PIPE, files_in, is_coded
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
    sources: Annotated[list[Path], Argument(metavar="IN...", help=".vcn files, folders, or - for stdin.")],
    as_json: Annotated[bool, Option("--json", help="Print a JSON object for each file, one a line.")] = False,
) -> None:
    """Verify .vcn files and describe them.

    \b
    vcnac info song.vcn --json
    vcnac info coded/
    """
    paths: list[Path] = []
    for source in sources:
        paths += files_in(source, is_coded, ".vcn")[0] if source != PIPE and source.is_dir() else [source]
    is_list, intact = len(paths) > 1 or paths != sources, 0
    for path in paths:
        try:
            facts = _facts(path)
        except (ValueError, OSError) as error:
            print_error(error, path)
            continue
        intact += 1
        if as_json:
            print(json.dumps(facts))
        else:
            for line in [f"file         {path}", *_lines(facts), ""] if is_list else _lines(facts):
                # Tags and names are other people's text: control characters must not reach the terminal.
                print("".join(letter if letter.isprintable() else " " for letter in line))
    if is_list:
        say(f"{intact} of {len(paths)} files are intact")
    if intact < len(paths):
        raise Exit(1)


def _facts(path: Path) -> dict[str, Any]:
    from vcnac.container import Reader, describe
    from vcnac.metadata.contents import Metadata

    with nullcontext(sys.stdin.buffer) if path == PIPE else path.open("rb") as file:
        facts = describe(reader := Reader(file))
    warnings: list[str] = []
    metadata = Metadata.of(reader.header, warnings)
    for warning in warnings:
        warn(path, warning)
    pictures = [each.facts | {"bytes": len(each.data)} for each in metadata.pictures]
    names = {"file": str(path), "model_name": shipped_name(facts["model"])}
    return names | facts | {"pictures": pictures, "chapters": [], "loops": []} | metadata.details


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    tokens = f"{'up to ' if facts['varies'] else ''}{facts['codebooks']} codebooks"
    tokens += f" in each of {facts['groups']} groups" if facts["groups"] > 1 else ""
    yield from _TEXT.format_map(facts | {"model": described(facts["model"]), "tokens": tokens}).splitlines()
    yield from (f"tag          {name}: {value}" for name, value in facts["tags"].items())
    yield from (f"picture      {each.get('type')}, {each['bytes']} bytes" for each in facts["pictures"])

    def seconds(*positions: int | None) -> str:
        return (
            " to ".join(f"{each / facts['sample_rate']:.3f}" for each in positions if each is not None) + " s"
        )

    for each in facts["chapters"]:
        yield f"chapter      {seconds(each['start'], each.get('end'))}: {each.get('title', '')}".rstrip(": ")
    yield from (f"loop         {seconds(each['start'], each['end'])}" for each in facts["loops"])
    if "time_reference" in facts:
        yield f"timecode     {seconds(facts['time_reference'])} after midnight"
    if facts.get("start_offset"):
        yield f"start offset {seconds(facts['start_offset'])}"
