"""Mono, stereo and synthetic 5.1 clips from a corpus of speech, music and effects."""

import numpy as np

from vcnac.layouts import MONO, STEREO, SURROUND, Layout, layout_of, mix_matrix
from vcnac.train import signals
from vcnac.train.corpus import REAL_SURROUND, Corpus
from vcnac.train.signals import decibels, rms

FRONT, CENTRE, LFE, REAR = slice(0, 2), 2, 3, slice(4, 6)
LFE_HERTZ = 120
REAR_DB = (-30, -8)
"""Rears against fronts. In real films they lie 12 to 29 dB down."""
SPEEDS = (0.8, 0.85, 0.9, 0.95, 1.05, 1.1, 1.15, 1.25)


class Mixer:
    """Draws clips [channels, samples] at 48 kHz. The same seed gives the same clips."""

    def __init__(self, corpus: Corpus, samples: int, seed: int | list[int]) -> None:
        self.corpus, self.samples = corpus, samples
        self.rng = np.random.default_rng(seed)

    def clip(self, layout: Layout) -> np.ndarray:
        if self._chance(0.04):
            audio = self._line_up(layout)
        else:
            audio = {MONO: self._mono, STEREO: self._stereo, SURROUND: self._surround}[layout]()
        return audio * (self._gain(-32, -18) / max(rms(audio), np.abs(audio).max() / 8, 1e-9))

    def _line_up(self, layout: Layout) -> np.ndarray:
        """Unrelated tones in any speakers."""
        mix = np.zeros((layout.channels, self.samples), np.float32)
        for speaker in self.rng.integers(layout.channels, size=self.rng.integers(1, 4)):
            mix[speaker] += signals.tones(self.rng, self.samples) * self._gain(-10, 0)
        return mix

    def _mono(self) -> np.ndarray:
        return self._lone_source()[None]

    def _stereo(self) -> np.ndarray:
        if self._chance(0.03):  # unrelated sides
            return np.stack([self._lone_source(), self._lone_source() * self._gain(-10, 10)])
        pair = self._bed()
        if self._chance(0.3):
            pair = self._panned(self._lone_source()) + pair * self._gain(-50, 0) * self._chance(0.6)
        return pair

    def _surround(self) -> np.ndarray:
        if self.corpus.surround_packs and self._chance(0.4):
            return self._recording(REAL_SURROUND, SURROUND)
        mix = np.zeros((SURROUND.channels, self.samples), np.float32)
        if self._chance(0.7):
            mix = self._film()
            if self._chance(0.25):  # as in 3.0, quad, or stereo delivered as 5.1
                unused = [FRONT, CENTRE, LFE, REAR]
                for group in self.rng.choice(len(unused), self.rng.integers(1, 4), replace=False):
                    mix[unused[group]] = 0
            if mix.any() and self._chance(0.8):
                return mix
            mix *= self._gain(-50, -3)
        elif self._chance(0.35):
            for speaker in self.rng.choice(SURROUND.channels, self.rng.integers(1, 4), replace=False):
                mix[speaker] = signals.room_noise(self.rng, (self.samples,)) * self._gain(-55, -20)
        # Without these the model loses any sound that is alone in an unusual speaker.
        for speaker in self.rng.choice(SURROUND.channels, 1 + self._chance(0.2), replace=False):
            source = self._lone_source()
            mix[speaker] += self._rumble(source) if speaker == LFE and self._chance(0.5) else source
        return mix

    def _film(self) -> np.ndarray:
        mix = np.zeros((SURROUND.channels, self.samples), np.float32)
        front = mix[FRONT] = self._stereo() * self._gain(-15, 0)
        mix[CENTRE] = front.mean(0) * self._gain(-30, 0)
        if self._chance(0.6):
            mix[CENTRE] += self._recording("speech", MONO)[0]
        if self._chance(0.5):
            mix[LFE] = signals.low_passed(mix.sum(0), LFE_HERTZ) * self._gain(-25, 0)
        ambience = self._bed()
        bleed = np.roll(front, self.rng.integers(1500), -1) * self._gain(-12, 12)
        rear = ambience * (rms(front) / (rms(ambience) + 1e-9)) + bleed
        mix[REAR] = rear * (self._gain(*REAR_DB) * rms(front) / (rms(rear) + 1e-9))
        return mix

    def _bed(self) -> np.ndarray:
        """Stereo music or effects, sometimes both, sometimes with a voice over it."""
        pair = self._recording("music" if self._chance(0.85) else "effects", STEREO)
        if self._chance(0.25):
            extra = self._recording("speech" if self._chance(0.6) else "effects", MONO)[0]
            pair = pair + (extra if self._chance(0.6) else self._panned(extra)) * self._gain(-12, 6)
        return pair[::-1] if self._chance(0.5) else pair

    def _lone_source(self) -> np.ndarray:
        if self._chance(0.05):
            return (signals.tones if self._chance(0.55) else signals.clicks)(self.rng, self.samples)
        kind = self.rng.choice(["speech", "music", "effects"], p=[0.76, 0.14, 0.1])
        return self._recording(str(kind), MONO)[0]

    def _panned(self, source: np.ndarray) -> np.ndarray:
        """Anywhere between the speakers, often hard to one side, or out of phase as in ambisonic beams."""
        position = np.clip(self.rng.uniform(-0.3, 1.3), 0, 1)
        gains = np.sqrt([2 - 2 * position, 2 * position]) * [1, -1 if self._chance(0.3) else 1]
        return gains.astype(np.float32)[:, None] * source

    def _rumble(self, source: np.ndarray) -> np.ndarray:
        rumble = signals.low_passed(source + signals.room_noise(self.rng, source.shape) * 0.1, LFE_HERTZ)
        return rumble / (rms(rumble) + 1e-9)

    def _recording(self, kind: str, layout: Layout) -> np.ndarray:
        """Real audio with an RMS near 1. Short recordings are joined to fill the clip."""
        pack = self.corpus.pack(self.rng, kind)
        speed = self.rng.choice(SPEEDS) if self._chance(0.55) else 1.0
        audio = np.zeros((layout.channels, self.samples), np.float32)
        filled = 0
        while filled < self.samples:
            piece = pack.excerpt(self.rng, self.samples - filled, speed, surround=kind == REAL_SURROUND)
            audio[:, filled : filled + piece.shape[1]] = mix_matrix(layout_of(len(piece)), layout) @ piece
            filled += max(piece.shape[1], 1)
        if self._chance(0.45):
            audio = signals.coloured(self.rng, audio, spread_db=3)
        if self._chance(0.22):  # lossy sources have gaps in their spectrum that microphones do not
            audio = audio + signals.room_noise(self.rng, audio.shape) * rms(audio) * self._gain(-45, -20)
        if self._chance(0.03):
            audio = signals.low_passed(audio, int(self.rng.choice([3_600, 4_000, 5_500, 8_000, 12_000])))
        return audio

    def _chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def _gain(self, low_db: float, high_db: float) -> np.float32:
        return decibels(self.rng, low_db, high_db)
