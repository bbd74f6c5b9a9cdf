"""The files that `encode` and `decode` work on: names each output, runs on every core, and reports."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, cast

import typer
from tqdm import tqdm

from vcnac.cli.messages import Advice, advising, print_error, say
from vcnac.cli.options import PIPE
from vcnac.cli.signals import Stopped, stopping_cleanly
from vcnac.files import Progress, Report
from vcnac.storage.folders import Wanted, find_files, mirror

Job = tuple[Path, Path]
"""An input and its output."""

Work = Callable[[Path | BufferedReader, Path | BinaryIO, Progress], Report]


def plan(source: Path, output: str | None, is_input: Wanted, kind: str, suffix: str) -> tuple[list[Job], int]:
    """Each input with its output, and how many files of a folder were passed over as not of the `kind`."""
    if source != PIPE and source.is_dir():
        if output == "-":
            raise ValueError("a folder cannot go to one pipe; name an output folder with -o")
        inputs, passed_over = find_files(source, is_input)
        if not inputs:
            raise ValueError(f"{source} has no {kind} files")
        return mirror(source, inputs, Path(output or source), suffix), passed_over
    return [(source, output_for(source, output, suffix))], 0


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


def run(jobs: list[Job], work: Work, quiet: bool, advice: Advice, passed_over: int = 0) -> None:
    """Do every job, even if some fail; any failure sets the exit status."""
    from vcnac.runtime.cores import (
        worker_count,  # Not at the top, where a bad command would wait for PyTorch.
    )

    work = advising({FileExistsError: "--force replaces it", **advice})(work)
    started, runner = time.perf_counter(), _Runner(work, quiet)
    small, large = _by_size(jobs, worker_count())
    with stopping_cleanly():
        if small:
            runner.side_by_side(small)
        for job in large:
            runner.alone(job)
    if len(jobs) + passed_over > 1 and not quiet:
        done, speed = len(jobs) - runner.failures, runner.seconds / (time.perf_counter() - started)
        others = f"; {passed_over} passed over as not audio" if passed_over else ""
        say(f"{done} of {len(jobs)} files done: {runner.seconds:.1f} s, {speed:.1f}x real time{others}")
    if runner.failures:
        raise typer.Exit(1)


def _by_size(jobs: list[Job], workers: int) -> tuple[list[Job], list[Job]]:
    """The jobs that take a core each, and those so large that the other cores would be left waiting."""
    if min(workers, len(jobs)) == 1:
        return [], jobs
    sizes = dict.fromkeys(jobs, 0)
    for job in jobs:
        with suppress(OSError):  # The job itself will report it.
            sizes[job] = job[0].stat().st_size
    most = sum(sizes.values()) / workers / 2
    return [job for job in jobs if sizes[job] <= most], [job for job in jobs if sizes[job] > most]


class _Runner:
    def __init__(self, work: Work, quiet: bool) -> None:
        self.seconds, self.failures = 0.0, 0
        self._work, self._quiet = work, quiet

    def alone(self, job: Job) -> None:
        with self._bar(Path(_name(job[0], "stdin")).name, "s") as bar:

            def progress(done: float, total: float | None) -> None:
                bar.total = total and max(total, done)
                bar.update(done - bar.n)

            outcome = self._attempt(job, progress)
        self._tell(job, *outcome)

    def side_by_side(self, jobs: list[Job]) -> None:
        from vcnac.runtime.cores import model_workers, worker_count

        stopping = threading.Event()

        def progress(done: float, total: float | None) -> None:
            if stopping.is_set():  # Signals reach only the main thread.
                raise Stopped

        with self._bar("files", "file", len(jobs)) as bar, model_workers(worker_count()) as pool:
            try:
                outcomes = pool.map(lambda job: self._attempt(job, progress), jobs)
                for job, outcome in zip(jobs, outcomes, strict=True):
                    bar.clear()
                    self._tell(job, *outcome)
                    bar.update()
            finally:
                stopping.set()
                pool.shutdown(cancel_futures=True)

    def _bar(self, name: str, unit: str, total: int | None = None) -> tqdm:
        hidden = self._quiet or not sys.stderr.isatty()
        return tqdm(
            desc=name, total=total, unit=unit, unit_scale=not total, delay=1, leave=False, disable=hidden
        )

    def _attempt(self, job: Job, progress: Progress) -> tuple[Report | ValueError | OSError, float]:
        """What came of it, and the seconds that it took."""
        (source, target), started = job, time.perf_counter()
        try:
            report = self._work(
                cast(BufferedReader, sys.stdin.buffer) if source == PIPE else source,
                sys.stdout.buffer if target == PIPE else target,
                progress,
            )
        except BrokenPipeError:
            raise  # The next program has had enough, and typer ends quietly.
        except (ValueError, OSError) as error:
            return error, 0
        return report, time.perf_counter() - started

    def _tell(self, job: Job, outcome: Report | ValueError | OSError, elapsed: float) -> None:
        name = _name(job[0], "stdin")
        both_ends = f"{name} -> {_name(job[1], 'stdout')}"
        if not isinstance(outcome, Report):
            print_error(outcome, both_ends if isinstance(outcome, OSError) else name)
            self.failures += 1
            return
        self.seconds += outcome.seconds
        for warning in outcome.warnings:
            say(f"vcnac: warning: {name}: {warning}")
        if not self._quiet:
            say(
                f"{both_ends}: {outcome.seconds:.2f} s of {outcome.layout.name},"
                f" {outcome.bitrate:.2f} kbit/s, {outcome.seconds / elapsed:.1f}x real time"
            )


def _name(path: Path, pipe_name: str) -> str:
    return pipe_name if path == PIPE else str(path)
