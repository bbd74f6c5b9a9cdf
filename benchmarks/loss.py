"""PESQ under packet loss, beside libopus. Rewrites the marked table of docs/live.md, and docs/loss.svg.

python benchmarks/loss.py SPEECH_FOLDER CACHE_FILE [MODEL]

CACHE_FILE keeps Opus's scores, so a rerun measures only our model.
"""

import shelve
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import opus_fec
import torch
from matplotlib.figure import Figure
from results import ROOT, rewrite
from tqdm import tqdm

import vcnac
from vcnac.audio import find_audio
from vcnac.dsp.rates import FRAME_RATE, SAMPLE_RATE
from vcnac.evaluate.perceptual import pesq
from vcnac.evaluate.plots import COLOURS, MARKERS
from vcnac.evaluate.signals import Signal
from vcnac.evaluate.text import markdown_table
from vcnac.packets import JitterBuffer, Redundancy

LOSSES, PATTERNS = (5, 10, 20), 4
"""In percent; and how many patterns of each a clip gets."""
KINDS = ("Random", "Bursts")
SLOT_MS, BURST_MS = 20, 100

type Receiver = Callable[[list[bytes | None]], np.ndarray]


@dataclass(frozen=True)
class Ours:
    codec: vcnac.Codec
    codebooks: int
    repeated: int = 1
    repeats: int = 0
    frame_ms = 1000 // FRAME_RATE

    def __str__(self) -> str:
        return f"VCNAC, {' + '.join(map(str, [self.codebooks] + [self.repeated] * self.repeats))} tokens"

    def send(self, audio: np.ndarray) -> tuple[list[bytes], Receiver]:
        tokens = self.codec.encode(audio, SAMPLE_RATE, codebooks=self.codebooks).tokens
        return list(map(Redundancy(self.repeated, self.repeats).pack, tokens.split(1, -1))), self._receive

    def _receive(self, packets: list[bytes | None]) -> np.ndarray:
        # One call of the model gives what a call for each frame would, sooner.
        buffer, decoder = JitterBuffer(), self.codec.decoder(SAMPLE_RATE, "mono")
        for number, packet in enumerate([*packets, *[None] * self.repeats]):
            if packet:
                buffer.put(number, packet)
            if number >= self.repeats:
                decoder.feed_lost() if (tokens := buffer.take()) is None else decoder.feed(tokens)
        return decoder.flush()[0].numpy()


@dataclass(frozen=True)
class Opus:
    bitrate: float
    """What it is asked for, so that it spends about 12 kbit/s on speech."""
    frame_ms: int
    force_fec: bool

    def __str__(self) -> str:
        return f"Opus, {self.frame_ms} ms{', FEC forced' * self.force_fec}"

    def send(self, audio: np.ndarray) -> tuple[list[bytes], Receiver]:
        packets, delay = opus_fec.encode(audio, self.bitrate, self.frame_ms, self.force_fec)
        if any(map(opus_fec.has_fec, packets)) != self.force_fec:
            sys.exit(f"{opus_fec.VERSION} does not start or keep its FEC where 1.6.1 does")
        return packets, lambda arrived: opus_fec.decode(arrived, self.frame_ms)[delay:]


def outages(kind: str, percent: int, slots: int, rng: np.random.Generator) -> np.ndarray:
    """Whether the network is down in each slot. Bursts are a Gilbert chain."""
    loss, chances = percent / 100, rng.random(slots)
    down = chances < loss
    if kind == "Bursts":
        recovery = SLOT_MS / BURST_MS
        for slot in range(1, slots):
            down[slot] = chances[slot] < (1 - recovery if down[slot - 1] else recovery * loss / (1 - loss))
    return down


def measured(system: Ours | Opus, clip: Signal) -> list[float]:
    """The kbit/s spent, and PESQ with no loss and then at each loss of each kind."""
    audio = clip.at(SAMPLE_RATE)[0]
    packets, receive = system.send(audio)
    stride = system.frame_ms // SLOT_MS

    def score(kind: str, percent: int, pattern: int) -> float:
        # Every system meets the same network, and loses the packets that it sends while that is down.
        rng = np.random.default_rng([int(clip.digest(), 16), pattern])
        lost = outages(kind, percent, len(packets) * stride, rng)[::stride]
        heard = receive([None if is_lost else packet for packet, is_lost in zip(packets, lost, strict=True)])
        return pesq(audio[None], heard[None, : len(audio)])

    lossy = [np.mean([score(kind, loss, n) for n in range(PATTERNS)]) for kind in KINDS for loss in LOSSES]
    return [8 * sum(map(len, packets)) / (len(packets) * system.frame_ms), score("Random", 0, 0), *lossy]


def plot(rows: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure((8, 3.8), layout="constrained")
    for number, (axes, kind) in enumerate(
        zip(figure.subplots(1, len(KINDS), sharey=True), KINDS, strict=True)
    ):
        for (name, (_, clean, *lossy)), colour, marker in zip(rows.items(), COLOURS, MARKERS, strict=False):
            curve = [clean, *np.reshape(lossy, (len(KINDS), -1))[number]]
            axes.plot(
                [0, *LOSSES], curve, "--" if "Opus" in name else "-", c=colour, marker=marker, label=name
            )
        axes.set(title=kind, xlabel="Packets lost, %", xticks=[0, *LOSSES], ylabel="PESQ")
        axes.label_outer()
        axes.grid(alpha=0.3)
    figure.legend(handles=axes.lines, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main(speech: str, cache_file: str, model: str | None = None) -> None:
    torch.set_num_threads(1)
    codec, clips = vcnac.load(model, "cpu"), [Signal.read(path) for path in find_audio(Path(speech))]
    ours = [Ours(codec, 26), Ours(codec, 26, 12, 1), Ours(codec, 20, 9, 2)]
    rows = {
        str(system): np.mean([measured(system, clip) for clip in tqdm(clips, disable=None)], 0)
        for system in ours
    }
    with shelve.open(cache_file) as cache:
        for system in (Opus(13.2, 20, False), Opus(13.4, 20, True), Opus(13.1, 40, True)):
            setup = repr((system, opus_fec.VERSION, LOSSES, PATTERNS, BURST_MS))
            for clip in clips:
                if setup + clip.digest() not in cache:
                    cache[setup + clip.digest()] = measured(system, clip)
            rows[str(system)] = np.mean([cache[setup + clip.digest()] for clip in clips], 0)

    table = markdown_table(
        ["PESQ", "kbit/s", "No loss", *(f"{kind}, {loss}%" for kind in KINDS for loss in LOSSES)],
        [
            [name, f"{rate:.1f}", *(f"{score:.2f}" for score in scores)]
            for name, (rate, *scores) in rows.items()
        ],
    )
    setup = f"{len(clips)} clips, model `{codec.model_id}`, {opus_fec.VERSION}."
    print(table)
    plot(rows, ROOT / "docs/loss.svg")
    rewrite(ROOT / "docs/live.md", {"loss": f"{table}\n\n{setup}\n\n![PESQ against packet loss](loss.svg)"})


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
