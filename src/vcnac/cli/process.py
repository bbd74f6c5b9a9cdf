"""The settings that suit a command's own process: its start, end and memory, and what signals do to it."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import vcnac

KERNELS_KEPT = 192
"""oneDNN compiles kernels for each length of chunk, and would keep a thousand: 250 MiB over a folder."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def load_codec(model: str | None, device: str | None) -> "vcnac.Codec":
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(KERNELS_KEPT))
    _reuse_freed_memory()
    with loading_for_good():
        return vcnac.load(model, device=device)


@contextmanager
def loading_for_good() -> Iterator[None]:
    """The garbage collector would walk PyTorch's objects many times on import, and again later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def exiting_promptly() -> Iterator[None]:
    """A SystemExit skips the tenth of a second in which PyTorch would take itself apart."""
    status: object = None

    @atexit.register  # Before any other handler, so that it runs after them.
    def leave() -> None:
        try:
            for stream in filter(None, (sys.stderr, sys.stdout)):
                stream.flush()
        except (OSError, ValueError):
            if not status:  # The usual exit will report it. A command that failed has done so already.
                return
        if isinstance(status, int):
            os._exit(status)

    try:
        yield
    except SystemExit as stop:
        status = stop.code
        raise


def _reuse_freed_memory() -> None:
    """By default glibc gives each thread a heap that creeps up, and returns pages that are soon wanted."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


class Stopped(KeyboardInterrupt, Exception):
    """Ctrl-C or a request to terminate. PyAV passes only an Exception up from its calls to Python files."""


def _stop_at_once() -> None:
    raise Stopped


@contextmanager
def stopping_cleanly(stop: Callable[[], None] = _stop_at_once) -> Iterator[None]:
    """Signals call `stop`. By default it raises, so that unfinished outputs are removed on the way out.

    A second Ctrl-C always raises.
    """
    # Windows has no SIGHUP, and `nohup` has chosen to ignore it.
    hang_up = getattr(signal, "SIGHUP", None)
    hang_ups = [hang_up] if hang_up and signal.getsignal(hang_up) != signal.SIG_IGN else []

    def handle(received: int, _: object) -> None:
        for number in hang_ups:  # A closing terminal sends two, and the second would cut the tidying short.
            signal.signal(number, signal.SIG_IGN)
        if received == signal.SIGINT:
            signal.signal(received, lambda *_: _stop_at_once())
        stop()

    previous = {
        number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM, *hang_ups)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
