"""What a command does on Ctrl-C, a request to terminate, or the loss of its terminal."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
