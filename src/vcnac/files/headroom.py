"""Keeps decoded audio within full scale: by turning all of it down, or by clipping it as its source was."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np

from vcnac import container
from vcnac.audio import AudioReader
from vcnac.files.job import is_stored

_SLIGHT_OVERSHOOT = 10 ** (1 / 20)
"""Turning this down costs little level, and spares a loud pure tone the harmonics of clipping."""
_LOSSY_OVERSHOOT = 2
"""An MP3 or AAC of a clipped master passes full scale too, and its listeners hear it clipped."""


def is_bounded(peak: float, reader: AudioReader, is_downmix: bool) -> bool:
    """Whether full scale is the limit of a source with this peak, so that clipping only brings it nearer."""
    codec = reader.stream.codec_context.codec
    return peak <= (_LOSSY_OVERSHOOT if codec.lossy and not codec.lossless and not is_downmix else 1)


class OutputLevel:
    """Of one output, whose mix can pass full scale by `worst_gain` and whose format perhaps `clips`."""

    def __init__(self, readers: list[container.Reader], worst_gain: float, clips: bool) -> None:
        self._readers, self._worst_gain, self._clips = readers, worst_gain, clips
        self._is_downmix, self._gain = worst_gain > 1 + 1e-6, 1.0

    def fitted(
        self, blocks: Iterator[np.ndarray], target: Path | BinaryIO, resources: ExitStack
    ) -> Iterator[np.ndarray]:
        """Float samples hold the codec's overshoot unharmed, but a player would clip a downmix's."""
        if not (self._clips or self._is_downmix):
            return blocks
        # A pipe cannot wait for the true peak, and assumes this one.
        peak = self._worst_gain if self._clips and self._is_downmix else 1
        if isinstance(target, Path):
            # Beside the output, because the system's temporary folder may live in memory.
            folder = target.parent if is_stored(target) else None
            scratch = resources.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
            peak, blocks = _measured(blocks, scratch)
        if peak <= 1 or (self._may_clip and peak > _SLIGHT_OVERSHOOT):
            return blocks
        self._gain = 1 / peak
        return (block / peak for block in blocks)

    def warnings(self, clipped_samples: int) -> Iterator[str]:
        if self._gain < 1:
            decibels = -20 * math.log10(self._gain)
            yield f"turned down {decibels:.1f} dB so as not to clip (see the keep-level option)"
        if clipped_samples and not self._may_clip:
            yield f"{clipped_samples} samples were clipped; float WAV would keep them"

    @property
    def _may_clip(self) -> bool:
        """A piped .vcn file tells only at its end."""
        return not self._is_downmix and all(reader.bounded for reader in self._readers)


def _measured(blocks: Iterator[np.ndarray], scratch: IO[bytes]) -> tuple[float, Iterator[np.ndarray]]:
    """The peak, and the blocks again, which wait for it in the empty file `scratch`."""
    peak, count = 0.0, 0
    for block in blocks:
        peak = max(peak, float(np.abs(block).max(initial=0)))
        np.save(scratch, block)
        count += 1
    scratch.seek(0)
    return peak, (np.load(scratch) for _ in range(count))
