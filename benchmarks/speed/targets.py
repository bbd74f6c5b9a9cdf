"""The figures that VCNAC aims at. Each is a ratio of two runs in the same round."""

import statistics
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import shell
import timing
from bench import Bench, figure, print_table
from recordings import HAS_PYAV, Case, clip_plan
from rounds import Timing, interleaved, median

from vcnac.layouts import MONO, STEREO, SURROUND

ROUNDS = 3


class Target(NamedTuple):
    title: str
    ours: str
    other: str
    aim: str
    is_cost: bool = False
    """The ratio is one of times, not of speeds."""


TARGETS = [
    Target("The API, stereo: speed over EnCodec 48 kHz's", "stereo", "encodec", "10 or more"),
    Target("The API, stereo: speed over libopus's", "stereo", "opus", "towards 1"),
    Target("The API, mono speech at 16 kHz: speed over Mimi's", "speech 16", "mimi", "30 or more"),
    Target("The API, mono speech at 24 kHz: speed over Mimi's", "speech 24", "mimi", "30 or more"),
    Target("The API, 5.1 with only FL and FR: time over stereo's", "fronts", "stereo", "1.5 or less", True),
    Target(
        "The commands, a song: time over `opusenc` plus `opusdec`", "song", "opus-tools", "3 or less", True
    ),
    Target("`tokenize`, short FLAC files: speed over the API's", "tokenize", "list", "0.85 or more"),
]


def targets(bench: Bench) -> None:
    timings, rows = interleaved(_runs(bench), bench.scaled(ROUNDS)), []
    for title, ours, other, aim, is_cost in TARGETS:
        if ours not in timings or other not in timings:
            rows.append([title, "not timed", "", aim, "", ""])
            continue
        pairs = zip(timings[ours], timings[other], strict=True)
        ratios = [(own.speed / peer.speed) ** (-1 if is_cost else 1) for own, peer in pairs]
        ratio, spread = f"**{statistics.median(ratios):.2f}**", f"{min(ratios):.2f} to {max(ratios):.2f}"
        rows.append(
            [title, ratio, spread, aim, *(figure(median(timings[key]).speed) for key in (ours, other))]
        )
    print_table(
        "Side by side. The last two columns are times real time.",
        ["Ratio", "Median", "Range", "Aim", "VCNAC", "The other"],
        rows,
    )


def _runs(bench: Bench) -> dict[str, Callable[[], Timing]]:
    """In an order that puts each beside the one that it is compared with."""
    minute, song = bench.scaled(60), bench.scaled(180)
    clips = {
        "encodec": ("encodec", Case(STEREO, minute)),
        "stereo": ("vcnac", Case(STEREO, minute)),
        "opus": ("opus", Case(STEREO, minute)),
        "fronts": ("vcnac", Case(SURROUND, minute, channels_in_use=2)),
        "speech 16": ("vcnac", Case(MONO, minute, "speech", 16_000)),
        "mimi": ("mimi", Case(MONO, bench.scaled(15), "speech")),
        "speech 24": ("vcnac", Case(MONO, minute, "speech", 24_000)),
    }
    runs = {key: bench.clip_run(codec, case) for key, (codec, case) in clips.items() if codec in bench.codecs}
    if HAS_PYAV and shell.HAS_OPUS_TOOLS:
        path = shell.write_wav(bench.folder / "song.wav", STEREO, song, 44_100)
        runs["song"] = partial(shell.round_trip, path, song, bench.device)
        runs["opus-tools"] = partial(shell.opus_round_trip, path, song)
    if HAS_PYAV and find_spec("pyarrow"):
        plan, corpus = clip_plan(bench.scaled(60), 2, 8), bench.folder / "corpus"
        bench.measure("vcnac", timing.write_corpus, plan, corpus)
        runs["tokenize"] = partial(bench.measure, "vcnac", timing.tokenising, bench.device, corpus)
        runs["list"] = partial(bench.measure, "vcnac", timing.encoding_corpus, bench.device, corpus)
    return runs
