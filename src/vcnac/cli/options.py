"""The options that several commands share, and the inputs and outputs that they name."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from vcnac.storage.paths import Wanted, find_files, mirror

PIPE = Path("-")

type Job = tuple[Path, Path]
"""An input and its output."""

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
Vbr = Annotated[
    bool, Option("--vbr", help="Spend the bits where they are needed; the rate is then the average.")
]
SourceLayout = Annotated[
    str | None, Option(metavar="NAME", help="What the channels are, whatever a file says.")
]
Downmix = Annotated[str | None, Option(metavar="NAME", help="Mix down to mono, stereo or 5.1 first.")]
EFFORT_HELP = "1 to 32: more is slower and a little better."
Effort = Annotated[int, Option(metavar="N", help=EFFORT_HELP)]
Force = Annotated[bool, Option("--force", "-f", help="Replace existing outputs.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors and warnings.")]


def is_coded(path: Path) -> bool:
    return path.suffix.lower() == ".vcn"


def files_in(folder: Path, is_input: Wanted, kind: str) -> tuple[list[Path], int]:
    """The inputs, and how many files were passed over as not of the `kind`."""
    inputs, passed_over = find_files(folder, is_input)
    if not inputs:
        raise ValueError(f"{folder} has no {kind} files")
    return inputs, passed_over


def plan(
    sources: Sequence[Path], output: str | None, is_input: Wanted | None, kind: str, suffix: str
) -> tuple[list[Job], int]:
    """The jobs, and how many files were passed over. Without `is_input`, a folder is one input."""
    if len(sources) > 1:
        if PIPE in sources or output == "-":
            raise ValueError("several inputs cannot share a pipe")
        if output and not _names_a_folder(output) and (Path(output).suffix or Path(output).exists()):
            raise ValueError(f"the output of several inputs must be a folder, as in -o {Path(output).stem}/")
        output = output and f"{output}/"
    jobs, passed_over = [], 0
    for source in sources:
        if is_input and source != PIPE and source.is_dir():
            if output:
                _check_holds_a_folder(output, is_input is is_coded)
            inputs, others = files_in(source, is_input, kind)
            jobs += mirror(source, inputs, Path(output or source), suffix)
            passed_over += others
        else:
            jobs.append((source, _output_for(source, output, suffix)))
    return list({tuple(path.absolute() for path in job): job for job in jobs}.values()), passed_over


def for_each_track(jobs: list[Job]) -> dict[Job, int | None]:
    """A job like film.track2.vcn for each audio track of an input that has several, with its number."""
    from vcnac.audio.demuxing import count_tracks

    tracks: dict[Job, int | None] = {}
    for source, target in jobs:
        if PIPE in (source, target) or (source.exists() and not source.is_file()):
            raise ValueError("--track all takes files and writes files, not pipes")
        if (count := count_tracks(source)) < 2:
            tracks[source, target] = None
        else:
            tracks |= {(source, target.with_stem(f"{target.stem}.track{n}")): n for n in range(1, count + 1)}
    return tracks


def _check_holds_a_folder(output: str, is_decoding: bool) -> None:
    from vcnac.audio.formats import FORMATS

    if output == "-":
        raise ValueError("a folder cannot go to one pipe; name an output folder with -o")
    if (name := Path(output).suffix[1:].lower()) in (*FORMATS, "amb", "vcn") and not _names_a_folder(output):
        option = f" --format {name}" if is_decoding and name in FORMATS else ""
        advice = f"-o {Path(output).with_suffix('')}/{option}"
        raise ValueError(f"a folder cannot go to one file; name an output folder, as in {advice}")


def _names_a_folder(output: str) -> bool:
    return output.endswith(("/", "\\")) or Path(output).is_dir()


def _output_for(source: Path, output: str | None, suffix: str) -> Path:
    if source != PIPE:
        source.stat()  # A mistyped name should not wait for the model to load.
    if output == "-" or (output is None and source == PIPE):
        if sys.stdout.isatty():
            raise ValueError("the output would go to the terminal; redirect it, or name a file with -o")
        return PIPE
    if source.is_dir():
        folder = source.resolve()
        usual = folder.with_name(folder.name + suffix)
    else:
        usual = source.with_suffix(suffix)
    if output is None:
        return usual
    if not _names_a_folder(output):
        return Path(output)
    if source == PIPE:
        raise ValueError(f"stdin has no name; give the output one, as in -o {Path(output, 'audio' + suffix)}")
    return Path(output, usual.name)
