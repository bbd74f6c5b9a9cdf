"""What a run shows of itself: losses, validation scores, codebook usage and audio."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vcnac.codec import load
from vcnac.dsp.distances import mel_distance, si_sdr
from vcnac.dsp.rates import DEFAULT_CODEBOOKS, SAMPLE_RATE
from vcnac.layouts import MONO, layout_of, mix_matrix
from vcnac.train.batches import LAYOUTS
from vcnac.train.corpus import Corpus
from vcnac.train.mixer import Mixer

log = logging.getLogger(__name__)

LOG_NAME = "log.jsonl"
CLIPS, SECONDS = 6, 2
"""For each layout."""
SEED = 2**32 + 1
"""Beyond any run's own."""


class Monitor:
    """Writes `log.jsonl`, and to TensorBoard if it is installed. Validates on fixed mixes of `corpus`."""

    def __init__(self, corpus: Corpus, run: Path, first_step: int, device: torch.device) -> None:
        mixer = Mixer(corpus, SECONDS * SAMPLE_RATE, SEED)
        self._clips = {layout: [mixer.clip(layout) for _ in range(CLIPS)] for layout in LAYOUTS}
        self._run, self._device = run, device
        self._records: list[dict[str, float]] = []
        self._board = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            # Steps after the checkpoint are about to be taken again.
            self._board = SummaryWriter(str(run / "tensorboard"), purge_step=first_step + 1)
        else:
            log.info("for TensorBoard logs, run: pip install tensorboard")

    def record(self, step: int, losses: dict[str, float]) -> None:
        self._records.append({"step": step} | {f"loss/{name}": value for name, value in losses.items()})

    def validate(self, step: int) -> None:
        """Scores the model just saved."""
        self._records.append({"step": step} | self._scores(step))
        self.flush()

    def flush(self) -> None:
        """Call only at a checkpoint, or a resumed run would log steps twice."""
        with (self._run / LOG_NAME).open("a") as file:
            for record in self._records:
                file.write(json.dumps({name: round(value, 4) for name, value in record.items()}) + "\n")
                for name, value in record.items():
                    if self._board and name != "step":
                        self._board.add_scalar(name, value, record["step"])
        if self._board:
            self._board.flush()
        self._records = []

    def _scores(self, step: int) -> dict[str, float]:
        codec = load(self._run, self._device)
        scores, tokens = {}, []
        for layout, clips in self._clips.items():
            codes = codec.encode(list(clips), SAMPLE_RATE)
            decoded, source = torch.stack(codec.decode(codes)), torch.from_numpy(np.stack(clips)).float()
            scores[f"si_sdr/{layout.name}"] = float(np.mean(list(map(si_sdr, clips, decoded.numpy()))))
            scores[f"mel_distance/{layout.name}"] = mel_distance(
                source.flatten(0, 1), decoded.flatten(0, 1)
            ).item()
            tokens += [clip.tokens for clip in codes]
            self._add_audio(f"{layout.name}/source", source[0], step)
            self._add_audio(f"{layout.name}/decoded", decoded[0], step)
        frames = torch.cat(tokens, 1)
        for index in range(DEFAULT_CODEBOOKS):
            scores[f"distinct_tokens_per_frame/{index:02}"] = len(frames[index].unique()) / frames.shape[1]
        return scores

    def _add_audio(self, name: str, audio: Tensor, step: int) -> None:
        if self._board:
            mono = torch.from_numpy(mix_matrix(layout_of(len(audio)), MONO)) @ audio
            self._board.add_audio(name, mono.clamp(-1, 1), step, SAMPLE_RATE)
