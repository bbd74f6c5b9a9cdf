"""What the processes of one `torchrun` job tell each other. A lone process is its own leader."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as distributed

Item = TypeVar("Item")


def _in_a_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def leads() -> bool:
    return not _in_a_group() or distributed.get_rank() == 0


def own_share(items: list[Item]) -> list[Item]:
    return items[distributed.get_rank() :: distributed.get_world_size()] if _in_a_group() else items


def from_leader(work: Callable[[], Item]) -> Item:
    """Only the leader does the work. Every process waits for it, and gets its result or its error."""
    if not _in_a_group():
        return work()
    outcome: list[Any] = [None]
    if leads():
        try:
            outcome = [work()]
        except (ValueError, OSError) as error:
            outcome = [error]
    distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def from_all(item: Item) -> list[Item]:
    """Each process's item, once all have got here."""
    if not _in_a_group():
        return [item]
    items = [item] * distributed.get_world_size()
    distributed.all_gather_object(items, item)
    return items
