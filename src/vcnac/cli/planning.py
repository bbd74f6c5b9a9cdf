"""Names the output of each input."""

import sys
from collections.abc import Sequence
from pathlib import Path

from vcnac.cli.options import PIPE
from vcnac.storage.folders import Wanted, find_files, mirror

Job = tuple[Path, Path]
"""An input and its output."""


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
            if output == "-":
                raise ValueError("a folder cannot go to one pipe; name an output folder with -o")
            inputs, others = files_in(source, is_input, kind)
            jobs += mirror(source, inputs, Path(output or source), suffix)
            passed_over += others
        else:
            jobs.append((source, _output_for(source, output, suffix)))
    return list({tuple(path.absolute() for path in job): job for job in jobs}.values()), passed_over


def for_each_track(jobs: list[Job]) -> dict[Job, int | None]:
    """A job like film.track2.vcn for each audio track of an input that has several, with its number."""
    from vcnac.audio.search import count_tracks

    tracks: dict[Job, int | None] = {}
    for source, target in jobs:
        if PIPE in (source, target) or (source.exists() and not source.is_file()):
            raise ValueError("--track all takes files and writes files, not pipes")
        if (count := count_tracks(source)) < 2:
            tracks[source, target] = None
        else:
            tracks |= {(source, target.with_stem(f"{target.stem}.track{n}")): n for n in range(1, count + 1)}
    return tracks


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
    if source != PIPE and _names_a_folder(output):
        return Path(output, usual.name)
    return Path(output)
