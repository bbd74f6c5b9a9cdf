"""Times the corpus tokeniser beside the API's batch encoding, and random access to the store.

python benchmarks/tokenize_speed.py [FILES]

Run it on an idle machine. The files are FLAC clips of 2 to 8 s, in mono, stereo and 5.1.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from speed.recordings import clip_plan, clips_of

import vcnac
from vcnac.audio import write_audio
from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.tokens import write_store
from vcnac.tokens.tokeniser import tokenize_folder

STORED, READS = 10_000, 500


def main(files: str = "200") -> None:
    plan = clip_plan(int(files), 2, 8)
    clips = clips_of(plan)
    seconds = sum(clip.shape[1] for clip in clips) / SAMPLE_RATE
    codec = vcnac.load()
    codec.encode(clips[:8], SAMPLE_RATE)
    with tempfile.TemporaryDirectory() as folder:
        for index, (clip, (layout, _)) in enumerate(zip(clips, plan, strict=True)):
            write_audio(Path(folder, f"{index}.flac"), clip, SAMPLE_RATE, layout)
        start = time.perf_counter()
        codes = codec.encode(clips, SAMPLE_RATE)
        middle = time.perf_counter()
        tokenize_folder(codec, folder, Path(folder, "store"))
        api, tokeniser = seconds / (middle - start), seconds / (time.perf_counter() - middle)
        print(
            f"{seconds:.0f} s: API {api:.1f}x real time, tokeniser {tokeniser:.1f}x ({tokeniser / api:.0%})"
        )

        # Large enough that no read comes from the store's cache.
        many = ((str(index), codes[index % len(codes)]) for index in range(STORED))
        write_store(Path(folder, "large"), many, codec.model_id)
        store, start = vcnac.TokenStore(Path(folder, "large")), time.perf_counter()
        for index in random.choices(range(len(store)), k=READS):
            store[index]
        print(f"random access: {1000 * (time.perf_counter() - start) / READS:.2f} ms a clip")


if __name__ == "__main__":
    main(*sys.argv[1:])
