"""The processes that work together under `torchrun`. Without it, a team of one."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from vcnac.runtime.devices import default_device, usable_device

PATIENCE = timedelta(hours=12)
"""The others may have to wait while one process works through a corpus."""


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader speaks for the team, and writes the files that there is only one of."""
        return self.rank == 0

    @property
    def spare_cores(self) -> int:
        """This process's share of the machine's cores, less one for itself."""
        return max((os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1, 1)

    def synchronised(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the team."""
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

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        if not self.leads:
            distributed.barrier()
        yield
        if self.leads and self.size > 1:
            distributed.barrier()


@contextmanager
def joined_team(device_name: str | None) -> Iterator[Team]:
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield Team(usable_device(device_name))
        return
    # Chosen before any GPU is touched, or every process would also hold memory on the first one.
    if (device_name or default_device()).partition(":")[0] == "cuda":
        device_name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = usable_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
