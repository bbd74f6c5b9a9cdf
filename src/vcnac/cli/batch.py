"""Runs a command over a file, a folder or a pipe: names the outputs, shows progress, reports the result."""

import signal
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, cast

import typer
from tqdm import tqdm

from vcnac.cli.messages import print_error, say
from vcnac.container import DamagedFileError
from vcnac.files import Progress, Report
from vcnac.folders import mirror

PIPE = Path("-")

Work = Callable[[Path | BufferedReader, Path | BinaryIO, Progress], Report]


class Stopped(KeyboardInterrupt, Exception):
    """Ctrl-C or a request to terminate. PyAV passes only an Exception up from its calls to Python files."""


def plan(source: Path, output: str | None, inputs: Collection[str], suffix: str) -> list[tuple[Path, Path]]:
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


def run(jobs: list[tuple[Path, Path]], work: Work, quiet: bool) -> None:
    """Do every job, even if some fail; any failure sets the exit status."""
    started, seconds, failures = time.perf_counter(), 0.0, 0
    with _stopping_cleanly():
        for source, target in jobs:
            try:
                seconds += _run_one(source, target, work, quiet).seconds
            except BrokenPipeError:
                raise  # The next program has had enough, and typer ends quietly.
            except (ValueError, OSError) as error:
                name = _name(source, "stdin")
                if isinstance(error, OSError):  # The fault may be at either end.
                    name += f" -> {_name(target, 'stdout')}"
                hint = "; --recover decodes what is intact" if isinstance(error, DamagedFileError) else ""
                print_error(error, name, hint)
                failures += 1
    if len(jobs) > 1 and not quiet:
        speed = seconds / (time.perf_counter() - started)
        say(f"{len(jobs) - failures} of {len(jobs)} files done: {seconds:.1f} s, {speed:.1f}x real time")
    if failures:
        raise typer.Exit(1)


def _run_one(source: Path, target: Path, work: Work, quiet: bool) -> Report:
    name, started = _name(source, "stdin"), time.perf_counter()
    hidden = quiet or not sys.stderr.isatty()
    with tqdm(desc=Path(name).name, unit="s", unit_scale=True, delay=1, leave=False, disable=hidden) as bar:

        def progress(done: float, total: float | None) -> None:
            bar.total = total and max(total, done)
            bar.update(done - bar.n)

        report = work(
            cast(BufferedReader, sys.stdin.buffer) if source == PIPE else source,
            sys.stdout.buffer if target == PIPE else target,
            progress,
        )
    for warning in report.warnings:
        say(f"vcnac: warning: {name}: {warning}")
    if not quiet:
        speed = report.seconds / (time.perf_counter() - started)
        say(
            f"{name} -> {_name(target, 'stdout')}: {report.seconds:.2f} s of {report.layout.name},"
            f" {report.bitrate:.2f} kbit/s, {speed:.1f}x real time"
        )
    return report


def _name(path: Path, pipe_name: str) -> str:
    return pipe_name if path == PIPE else str(path)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Turn signals into an exception, so that unfinished outputs are removed on the way out."""

    def stop(*_: object) -> None:
        raise Stopped

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
