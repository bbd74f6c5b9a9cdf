"""The measurements that run in a worker's process. Each is one run, and makes its input before it starts."""

import os
import random
import resource
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from contenders import CONTENDERS, Contender
from recordings import LAYOUTS, Case, Plan, clips_of, recording
from rounds import Timing, timed

import vcnac
from vcnac.dsp.rates import FRAME_RATE, SAMPLE_RATE
from vcnac.layouts import STEREO


def machine(device: str) -> str:
    import torch

    where = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    threads = torch.get_num_threads()
    return f"Device: {where}. {os.cpu_count()} cores, {threads} in use. PyTorch {torch.__version__}."


def mebibytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def peak_mebibytes(device: str) -> float:
    if not device.startswith("cuda"):
        return mebibytes(resource.getrusage(resource.RUSAGE_SELF))
    import torch

    return torch.cuda.max_memory_allocated(device) / 2**20


def whole_clip(name: str, device: str, case: Case) -> Timing:
    contender = _loaded(name, device)
    rate = case.rate or contender.rate
    return timed(case.seconds, partial(contender.encode, case.audio(rate), rate), contender.decode)


def short_clips(name: str, device: str, plan: Plan) -> Timing:
    contender = _loaded(name, device)
    encode = partial(contender.encode_all, clips_of(plan, contender.rate))
    return timed(sum(seconds for _, seconds in plan), encode, contender.decode_all)


def joined_clips(device: str, plan: Plan) -> Timing:
    """The same audio as one long clip of each layout."""
    cases = [Case(layout, sum(seconds for its, seconds in plan if its == layout)) for layout in LAYOUTS]
    each = [whole_clip("vcnac", device, case) for case in cases if case.seconds]
    return Timing(*np.sum([(t.audio, t.encoding, t.decoding) for t in each], 0))


def with_options(device: str, case: Case, options: dict[str, Any]) -> Timing:
    codec, audio = _codec(device), case.audio(SAMPLE_RATE)
    encode = partial(codec.encode, audio, SAMPLE_RATE, layout=case.layout, **options)
    return timed(case.seconds, encode, codec.decode)


def padded_batch(device: str, case: Case, clips: int) -> Timing:
    """The same audio, cut into so many clips."""
    codec, audio = _codec(device), np.stack(np.split(case.audio(SAMPLE_RATE), clips, 1))
    encode = partial(codec.encode_batch, audio, SAMPLE_RATE)
    return timed(case.seconds, encode, lambda tokens: codec.decode_batch(tokens, case.layout).cpu())


def effort_score(device: str, value: int, seconds: float) -> float:
    from vcnac.dsp.distances import si_sdr

    codec, audio = _codec(device), recording(STEREO, seconds)
    return si_sdr(audio, codec.decode(codec.encode(audio, SAMPLE_RATE, effort=value)).numpy())


def use_one_core() -> None:
    import torch

    torch.set_num_threads(1)


def stream(device: str, rate: int, options: dict[str, Any], seconds: float) -> Timing:
    """In pieces of 40 ms."""
    codec, pieces = _codec(device), _pieces(seconds, rate, rate // FRAME_RATE)
    encoder, decoder = codec.encoder(rate, STEREO, **options), codec.decoder(rate, STEREO, **options)
    return timed(
        seconds,
        lambda: [*map(encoder.push, pieces), encoder.flush()],
        lambda coded: [*map(decoder.push, coded), decoder.flush()],
    )


def stream_delay(device: str, rate: int, options: dict[str, Any]) -> float:
    """The longest, in ms."""
    codec, behind, longest = _codec(device), 0, 0
    encoder, decoder = codec.encoder(rate, STEREO, **options), codec.decoder(rate, STEREO, **options)
    for piece in _pieces(2, rate, rate // 1000):
        behind += piece.shape[1]
        longest = max(longest, behind)
        behind -= decoder.push(encoder.push(piece)).shape[1]
    return 1000 * longest / rate


def write_corpus(plan: Plan, corpus: Path) -> None:
    from vcnac.audio import write_audio

    corpus.mkdir(exist_ok=True)
    for index, (clip, (layout, _)) in enumerate(zip(clips_of(plan), plan, strict=True)):
        write_audio(corpus / f"{index}.flac", clip, SAMPLE_RATE, layout)


def tokenising(device: str, corpus: Path) -> Timing:
    from vcnac.tokens.tokeniser import tokenize_folder

    with tempfile.TemporaryDirectory() as store:
        codec, start = _codec(device), time.perf_counter()
        return Timing(tokenize_folder(codec, corpus, store).seconds, time.perf_counter() - start, 0)


def encoding_corpus(device: str, corpus: Path) -> Timing:
    """As one list that is already in memory."""
    from vcnac.audio import find_audio, read_audio

    codec, clips = _codec(device), [read_audio(path)[0] for path in find_audio(corpus)]
    seconds = sum(clip.shape[1] for clip in clips) / SAMPLE_RATE
    return timed(seconds, partial(codec.encode, clips, SAMPLE_RATE), lambda codes: None)


def random_access(device: str, plan: Plan, stored: int, reads: int) -> float:
    """Milliseconds a clip, in a store that repeats the plan's clips."""
    from vcnac.tokens import write_store

    codes = _codec(device).encode(clips_of(plan), SAMPLE_RATE)
    with tempfile.TemporaryDirectory() as folder:
        write_store(folder, ((str(index), codes[index % len(codes)]) for index in range(stored)))
        store, start = vcnac.TokenStore(folder), time.perf_counter()
        for index in random.choices(range(stored), k=reads):
            store[index]
        return 1000 * (time.perf_counter() - start) / reads


def _pieces(seconds: float, rate: int, samples: int) -> list[np.ndarray]:
    audio = recording(STEREO, seconds, rate)
    return np.split(audio, range(samples, audio.shape[1], samples), 1)


@cache
def _loaded(name: str, device: str) -> Contender:
    contender = CONTENDERS[name](device)
    contender.decode(contender.encode(recording(STEREO, 0.1, contender.rate), contender.rate))
    return contender


def _codec(device: str) -> "vcnac.Codec":
    return _loaded("vcnac", device).codec
