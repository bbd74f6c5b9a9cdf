"""How much of speech do the first codebooks carry? See docs/tokens.md.

python examples/word_errors.py SPEECH_FOLDER --codebooks 5 8 26

Whisper transcribes each English recording and its decoded copies. Needs the extra `peers`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import soxr
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import vcnac
from vcnac.audio import find_audio, read_audio
from vcnac.dsp.rates import bitrate_of, check_codebooks

WHISPER, WHISPER_RATE, WHISPER_SECONDS = "openai/whisper-base", 16_000, 30


class Transcriber:
    def __init__(self, device: torch.device) -> None:
        self.processor = WhisperProcessor.from_pretrained(WHISPER)
        self.model = WhisperForConditionalGeneration.from_pretrained(WHISPER).to(device)

    def words(self, audio: np.ndarray, sample_rate: int) -> list[str]:
        mono = soxr.resample(audio.mean(0), sample_rate, WHISPER_RATE)
        features = self.processor(mono, sampling_rate=WHISPER_RATE, return_tensors="pt").input_features
        # On noise Whisper repeats itself without end. Nobody speaks 8 of its tokens a second.
        most = 16 + 8 * len(mono) // WHISPER_RATE
        tokens = self.model.generate(features.to(self.model.device), language="en", max_length=most)
        text = self.processor.batch_decode(tokens, skip_special_tokens=True)[0]
        return self.processor.tokenizer.normalize(text).split()


def word_errors(reference: list[str], heard: list[str]) -> int:
    """The fewest substitutions, deletions and insertions that turn one into the other."""
    costs = list(range(len(heard) + 1))
    for word in reference:
        previous, costs = costs, [costs[0] + 1]
        for index, other in enumerate(heard):
            costs.append(min(previous[index] + (word != other), previous[index + 1] + 1, costs[-1] + 1))
    return costs[-1]


def measure(folder: Path, counts: list[int], codec: vcnac.Codec) -> None:
    for count in counts:
        check_codebooks(count, codec.model.max_codebooks)
    if not (paths := find_audio(folder)):
        raise ValueError(f"{folder} has no audio files")
    transcriber, words, errors = Transcriber(codec.model.device), 0, dict.fromkeys(counts, 0)
    for path in paths:
        audio, rate, layout = read_audio(path)
        audio = audio[:, : WHISPER_SECONDS * rate]
        reference = transcriber.words(audio, rate)
        words += len(reference)
        tokens = codec.encode(audio, rate, layout=layout, codebooks=max(counts)).tokens
        for count in errors:
            decoded = codec.decode(vcnac.Codes(tokens[:count], layout, rate, audio.shape[1]))
            errors[count] += word_errors(reference, transcriber.words(decoded.numpy(), rate))
    if not words:
        raise ValueError(f"Whisper heard no words in {folder}")
    print(f"{len(paths)} files, {words} words\n\n| Codebooks | kbit/s | Word error rate |\n|---|---|---|")
    for count, wrong in errors.items():
        print(f"| {count} | {bitrate_of(count):.2f} | {wrong / words:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--codebooks", type=int, nargs="+", default=[1, 2, 3, 5, 8, 14, 26])
    parser.add_argument("--model", help="a name, such as v1, or a path")
    parser.add_argument("--device")
    options = parser.parse_args()
    try:
        measure(options.folder, options.codebooks, vcnac.load(options.model, options.device))
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
