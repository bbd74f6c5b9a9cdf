"""Runs the jobs of `encode` and `decode` on every core, and reports."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, cast

import typer
from av import FFmpegError
from tqdm import tqdm

from vcnac.cli.messages import FORCE_ADVICE, Advice, advising, print_error, say, warn
from vcnac.cli.options import PIPE, Job
from vcnac.cli.process import Stopped, stopping_cleanly
from vcnac.files import Progress, Report

type Work = Callable[[Path | BufferedReader, Path | BinaryIO, Progress], Report | None]
"""It gives None if the output is up to date."""
type Outcome = Report | Exception | None


def run(jobs: list[Job], work: Work, quiet: bool, advice: Advice, passed_over: int = 0) -> None:
    """Do every job, even if some fail; any failure sets the exit status."""
    from vcnac.runtime.threads import worker_count  # Not at the top: a bad command would wait for PyTorch.

    work = advising({FileExistsError: FORCE_ADVICE, **advice})(work)
    started, runner = time.perf_counter(), _Runner(work, quiet)
    small, large = _by_size(jobs, worker_count())
    with stopping_cleanly():
        if small:
            runner.side_by_side(small)
        for job in large:
            runner.alone(job)
    if (len(jobs) + passed_over > 1 or runner.up_to_date) and not quiet:
        due, speed = len(jobs) - runner.up_to_date, runner.seconds / (time.perf_counter() - started)
        parts = (
            [f"{due - runner.failures} of {due} files done: {runner.seconds:.1f} s, {speed:.1f}x real time"]
            if due
            else []
        )
        counts = {
            "failed": runner.failures,
            "up to date": runner.up_to_date,
            "passed over as not audio": passed_over,
        }
        say("; ".join(parts + [f"{count} {what}" for what, count in counts.items() if count]))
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
        self.seconds, self.failures, self.up_to_date = 0.0, 0, 0
        self._work, self._quiet = work, quiet

    def alone(self, job: Job) -> None:
        with self._bar(Path(_name(job[0], "stdin")).name, "s") as bar:

            def progress(done: float, total: float | None) -> None:
                bar.total = total and max(total, done)
                bar.update(done - bar.n)

            outcome = self._attempt(job, progress)
        self._tell(job, *outcome)

    def side_by_side(self, jobs: list[Job]) -> None:
        from vcnac.runtime.threads import model_workers, worker_count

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

    def _attempt(self, job: Job, progress: Progress) -> tuple[Outcome, float]:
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
        except (ValueError, OSError, FFmpegError) as error:
            return error, 0
        return report, time.perf_counter() - started

    def _tell(self, job: Job, outcome: Outcome, elapsed: float) -> None:
        name = _name(job[0], "stdin")
        both_ends = f"{name} -> {_name(job[1], 'stdout')}"
        if outcome is None:
            self.up_to_date += 1
            return
        if not isinstance(outcome, Report):
            print_error(outcome, both_ends if isinstance(outcome, OSError) else name)
            self.failures += 1
            return
        self.seconds += outcome.seconds
        for warning in outcome.warnings:
            warn(name, warning)
        if not self._quiet:
            pictures = f" ({outcome.picture_bitrate:.2f} of it for pictures, which --no-tags drops)"
            say(
                f"{both_ends}: {outcome.seconds:.2f} s of {outcome.layout.name},"
                f" {outcome.bitrate:.2f} kbit/s{pictures if outcome.picture_bitrate else ''},"
                f" {outcome.seconds / elapsed:.1f}x real time"
            )


def _name(path: Path, pipe_name: str) -> str:
    return pipe_name if path == PIPE else str(path)
