"""A whole training run, as the command starts it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch

from vcnac.runtime.processes import process_group
from vcnac.train.corpus import Corpus
from vcnac.train.monitor import Monitor
from vcnac.train.plan import starting_point
from vcnac.train.sources import find_sources
from vcnac.train.trainer import Trainer


@contextmanager
def open_run(
    run: Path,
    data: Path,
    *,
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    start: Path | None = None,
    validation: Path | None = None,
    cache: Path | None = None,
    device: str | None = None,
) -> Iterator[Trainer]:
    """A trainer for the folder `run`. Every mistake in the arguments shows before any audio is decoded."""
    with process_group(device) as group:
        if not group.leads:
            logging.getLogger("vcnac").setLevel(logging.ERROR)
        sources, held_out = find_sources(data), find_sources(validation) if validation else None
        point = starting_point(run, preset, settings or {}, start)
        cache = cache or run / "audio"
        with group.leader_first():
            corpus, monitor = Corpus(sources, cache), None
            if group.leads:
                monitor = Monitor(
                    Corpus(held_out, cache) if held_out else corpus, run, point.step, group.device
                )
        torch.set_flush_denormal(True)  # tiny gradients are otherwise many times slower on a CPU
        products = torch.backends.cuda.matmul
        precision, products.fp32_precision = products.fp32_precision, "tf32"
        try:
            yield Trainer(point, corpus, run, group, monitor)
        finally:
            torch.set_flush_denormal(False)
            products.fp32_precision = precision
