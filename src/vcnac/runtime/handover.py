"""Lets consecutive chunks of one stream run at the same time."""

from threading import Condition

from torch import Tensor


class Handover(dict[str, Tensor]):
    """The state that one chunk leaves, which the next may read while it is still being written.

    Looking a name up waits for that tensor alone, so the later chunk follows one layer behind the earlier.
    """

    def __init__(self) -> None:
        super().__init__()
        self._changed, self._closed = Condition(), False

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        with self._changed:
            super().__setitem__(name, tensor)
            self._changed.notify_all()

    def __missing__(self, name: str) -> Tensor:
        with self._changed:
            self._changed.wait_for(lambda: name in self or self._closed)
        if name not in self:
            raise KeyError(name)
        return self[name]

    def close(self) -> None:
        """The chunk has ended or failed, so the next one must not wait for more."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
