"""Contenders take turns, so that a machine whose speed drifts treats them alike."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

MOST_ROUNDS = 5


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    audio: float
    encoding: float
    decoding: float

    @property
    def total(self) -> float:
        return self.encoding + self.decoding

    @property
    def speed(self) -> float:
        return self.audio / self.total


def timed(seconds: float, encode: Callable[[], Any], decode: Callable[[Any], Any]) -> Timing:
    start = time.perf_counter()
    codes = encode()
    middle = time.perf_counter()
    decode(codes)
    return Timing(seconds, middle - start, time.perf_counter() - middle)


def interleaved[Key, Run: Timing](
    runs: Mapping[Key, Callable[[], Run]], least: int, allowance: float = 0
) -> dict[Key, list[Run]]:
    """Each one's runs. After `least` rounds, only those that have taken under `allowance` seconds go on."""
    timings: dict[Key, list[Run]] = {key: [] for key in runs}
    for number in range(MOST_ROUNDS):
        for key, run in runs.items():
            if number < least or sum(each.total for each in timings[key]) < allowance:
                timings[key].append(run())
    return timings


def median[Run: Timing](runs: list[Run]) -> Run:
    """Of an even number, the faster of the middle two: the first run may have been a cold one."""
    return sorted(runs, key=lambda run: run.speed)[len(runs) // 2]
