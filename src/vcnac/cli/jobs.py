"""Names the output of each input: a file, a folder or a pipe."""

import sys
from collections.abc import Collection
from pathlib import Path

from vcnac.storage.folders import mirror

PIPE = Path("-")

Job = tuple[Path, Path]
"""An input and its output."""


def plan(source: Path, output: str | None, inputs: Collection[str], suffix: str) -> list[Job]:
    """Each input with its output. A folder's inputs are its files with an extension in `inputs`."""
    if source != PIPE and source.is_dir():
        if output == "-":
            raise ValueError("a folder cannot go to one pipe; name an output folder with -o")
        return mirror(source, inputs, Path(output or source), suffix)
    return [(source, output_for(source, output, suffix))]


def output_for(source: Path, output: str | None, suffix: str) -> Path:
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
    if source != PIPE and (output.endswith(("/", "\\")) or Path(output).is_dir()):
        return Path(output, usual.name)
    return Path(output)
