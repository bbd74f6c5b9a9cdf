"""The processes that work together under `torchrun`. Without it, a group of one."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from vcnac.runtime.devices import default_device, usable_device

PATIENCE = timedelta(hours=12)
"""The others may have to wait while one process works through a corpus."""


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader speaks for the group, and writes the files that there is only one of."""
        return self.rank == 0

    @property
    def spare_cores(self) -> int:
        """This process's share of the machine's cores, less one for itself."""
        return max((os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1, 1)

    def synchronised(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the group."""
        if self.size == 1:
            return module
        # The buffers are constant tables and need no sending. Newer PyTorch warns about this way of
        # saying so, but has no other that also holds at the start.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            # Short prefixes leave later codebooks and rounds unused.
            return DistributedDataParallel(module, find_unused_parameters=True, broadcast_buffers=False)

    def mean(self, x: Tensor) -> Tensor:
        total = x.detach().clone()
        if self.size > 1:
            distributed.all_reduce(total)
        return total / self.size

    def own_share[Item](self, items: list[Item]) -> list[Item]:
        return items[self.rank :: self.size]

    def from_all[Item](self, item: Item) -> list[Item]:
        """Each process's item, once all have got here."""
        items = [item] * self.size
        if self.size > 1:
            distributed.all_gather_object(items, item)
        return items

    def from_leader[Item](self, work: Callable[[], Item]) -> Item:
        """Only the leader does the work. Every process waits for it, and gets its result or its error."""
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except (ValueError, OSError) as error:
                outcome = [error]
        if self.size > 1:
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        if not self.leads:
            distributed.barrier()
        yield
        if self.leads and self.size > 1:
            distributed.barrier()


@contextmanager
def process_group(device_name: str | None) -> Iterator[ProcessGroup]:
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield ProcessGroup(usable_device(device_name))
        return
    # Chosen before any GPU is touched, or every process would also hold memory on the first one.
    if (device_name or default_device()).partition(":")[0] == "cuda":
        device_name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = usable_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
