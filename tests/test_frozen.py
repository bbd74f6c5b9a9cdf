"""What users stored with a released version must open in every later one. See frozen/README.md."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import exit_status
from sounds import EXAMPLES, RATE, clip, eventful, round_trip, speech

import vcnac
from vcnac import packets
from vcnac.audio import read_audio, write_audio
from vcnac.container import Reader
from vcnac.layouts import MONO, STEREO
from vcnac.metadata.contents import Chapter, Loop, Metadata
from vcnac.model.shipped import SHIPPED
from vcnac.train.checkpoint import Checkpoint

FROZEN = Path(__file__).parent / "frozen"
RATES = {"mono": 48_000, "stereo": 44_100, "5.1": 16_000}
each_file = pytest.mark.parametrize(("layout", "codebooks"), [(name, n) for name in RATES for n in (26, 80)])
SECOND = FROZEN / "second"
LONG, SECOND_FILES = (json.loads((path / "index.json").read_bytes()) for path in (FROZEN / "long", SECOND))
KEPT = np.s_[:, ::149]


@pytest.fixture(scope="module")
def references():
    with np.load(FROZEN / "references.npz") as short, np.load(FROZEN / "long" / "references.npz") as long:
        return dict(short) | dict(long)


@pytest.fixture(scope="module")
def second():
    with np.load(SECOND / "references.npz") as references:
        return dict(references)


def header_of(path):
    with path.open("rb") as file:
        return Reader(file).header


def tokens_in(path):
    with path.open("rb") as file:
        return np.concatenate(list(Reader(file).tokens()), -1)


def checked_and_decoded(path, stored, models, output):
    """The audio of a file whose tokens, tags and format are as `stored`."""
    assert hashlib.sha256(tokens_in(path).astype("<u2").tobytes()).hexdigest() == stored["tokens"]
    assert header_of(path).tags == stored["tags"]
    model = ["--model", models / stored["model"]] if "model" in stored else []
    assert exit_status("decode", path, "-o", output, *model) == 0
    audio, rate, layout = read_audio(output)
    assert (layout.name, rate, audio.shape[1]) == (stored["layout"], stored["rate"], stored["samples"])
    return audio


def assert_sounds_as_in_the_second_release(audio, reference):
    """The phase of v2's pulses magnifies the rounding in which machines differ."""
    assert np.abs(np.asarray(audio)[KEPT] - reference / 2**13).max() < 1e-3


@each_file
def test_a_file_s_tokens_read_back_exactly(references, layout, codebooks):
    tokens = tokens_in(FROZEN / f"{layout}-{codebooks}.vcn")
    assert np.array_equal(tokens, references[f"{layout}-{codebooks}-tokens"])


@each_file
def test_a_file_decodes_to_its_reference_with_no_option(references, tmp_path, layout, codebooks):
    assert exit_status("decode", FROZEN / f"{layout}-{codebooks}.vcn", "-o", tmp_path / "decoded.wav") == 0
    audio, rate, decoded_layout = read_audio(tmp_path / "decoded.wav")
    assert (rate, decoded_layout.name) == (RATES[layout], layout)
    assert np.abs(audio - references[f"{layout}-{codebooks}-audio"] / 2**15).max() < 2e-4


@pytest.mark.parametrize("name", LONG)
def test_a_long_file_reads_back_exactly_and_decodes_to_its_reference(references, tmp_path, name):
    audio = checked_and_decoded(FROZEN / "long" / f"{name}.vcn", LONG[name], FROZEN, tmp_path / "decoded.wav")
    assert np.abs(audio[KEPT] - references[name] / 2**15).max() < 2e-4


@pytest.mark.parametrize("name", ["mono", "stereo", "waveform"])
def test_the_encoder_still_chooses_a_long_file_s_tokens(name):
    stored, expected = LONG[name], tokens_in(FROZEN / "long" / f"{name}.vcn")
    codec = vcnac.load(FROZEN / stored["model"] if "model" in stored else "v1", "cpu")
    audio = eventful(1 if stored["layout"] == "mono" else 2)
    tokens = codec.encode(audio, RATE, codebooks=len(expected)).tokens.numpy()
    assert (tokens == expected).mean() > 0.7  # One near tie changes the detail for some frames.


def test_the_store_reads_back_exactly_and_decodes(codec, references):
    store = vcnac.TokenStore(FROZEN / "store")
    assert store.model_id == vcnac.load("v1").model_id
    assert list(store.paths) == ["5.1.wav", "mono.wav", "stereo.wav"]
    for codes in store:
        assert np.array_equal(codes.tokens, references[f"{codes.layout}-26-tokens"])
        assert (
            np.abs(codec.decode(codes).numpy() - references[f"{codes.layout}-26-audio"] / 2**15).max() < 2e-4
        )


def test_the_store_grows_with_its_own_model_and_rate(tmp_path, references):
    store, corpus = shutil.copytree(FROZEN / "store", tmp_path / "store"), tmp_path / "audio"
    corpus.mkdir()
    write_audio(corpus / "new.wav", speech(0.2), RATE, MONO)
    assert exit_status("tokenize", corpus, "-o", store) == 0
    *old, new, last = vcnac.TokenStore(store)
    assert (new.model, new.tokens.shape) == (last.model, (26, 5))
    for codes in (*old, last):
        assert np.array_equal(codes.tokens, references[f"{codes.layout}-26-tokens"])


def test_a_variable_rate_store_grows_with_its_own_settings(tmp_path):
    store, corpus = shutil.copytree(SECOND / "store-vbr", tmp_path / "store"), tmp_path / "audio"
    corpus.mkdir()
    write_audio(corpus / "new.wav", speech(0.2), RATE, MONO)
    assert exit_status("tokenize", corpus, "-o", store) == 0
    grown = vcnac.TokenStore(store)
    assert list(grown.paths) == ["7.1.wav", "mono.wav", "new.wav"]
    assert (grown.model_id, grown.options) == (SHIPPED["v2"], {"vbr": True, "track": 1})


def test_the_settings_that_update_compares_keep_their_digest(tmp_path):
    """With another, `encode --update` would code every stored file again."""
    write_audio(tmp_path / "in.wav", clip(2, 0.1), RATE, STEREO)
    options = ["--model", "v1", "--bitrate", 12, "--downmix", "mono"]
    assert exit_status("encode", tmp_path / "in.wav", "-o", tmp_path / "out.vcn", *options) == 0
    assert header_of(tmp_path / "out.vcn").details["source"][2] == "GHXlv+G/"


@pytest.mark.parametrize("release", [FROZEN, SECOND], ids=["first", "second"])
def test_the_run_loads_as_a_model_and_carries_on(tmp_path, release):
    assert round_trip(vcnac.load(release / "run"), speech(0.2)).any()
    folder = shutil.copytree(release / "run", tmp_path / "run")
    assert exit_status("train", "--data", EXAMPLES, "--out", folder, "--steps", 2) == 0
    assert Checkpoint.load(folder).step == 2


@pytest.mark.parametrize("name", SECOND_FILES)
def test_a_file_of_the_second_release_reads_back_exactly_and_decodes_to_its_reference(second, tmp_path, name):
    audio = checked_and_decoded(SECOND / f"{name}.vcn", SECOND_FILES[name], SECOND, tmp_path / "decoded.wav")
    assert_sounds_as_in_the_second_release(audio, second[name])


@pytest.mark.parametrize("name", ["clipped", "quad-side"])
def test_its_headroom_is_handled_as_it_was(second, tmp_path, name):
    """The first source was bounded by full scale, and the second went past it."""
    assert exit_status("decode", SECOND / f"{name}.vcn", "-o", tmp_path / "decoded.flac") == 0
    assert_sounds_as_in_the_second_release(read_audio(tmp_path / "decoded.flac")[0], second[f"{name}-flac"])


def test_its_metadata_reads_back_whole():
    metadata = Metadata.of(header_of(SECOND / "metadata.vcn"), warnings := [])
    assert metadata.chapters == [Chapter(4800, None, "Clap é"), Chapter(9600, 19_200, "Line")]
    assert metadata.loops == [Loop(12_000, 24_000), Loop(3, 40_002, 1, 2)]
    assert (metadata.root_note, metadata.time_reference, metadata.start_offset) == (57.25, 3600 * RATE, -480)
    ((image, facts),) = ((each.data, each.facts) for each in metadata.pictures)
    assert facts == {"type": "image/png", "width": 48, "height": 40, "role": 4, "description": "Back"}
    assert image.startswith(b"\x89PNG") and image.endswith(b"IEND\xaeB`\x82") and not warnings


@pytest.mark.parametrize("layout", ["mono", "stereo", "5.1", "6.1"])
def test_a_lossy_link_s_packets_decode_to_their_reference(second, layout):
    buffer, decoder, frames = packets.JitterBuffer(), vcnac.load("v2", "cpu").decoder(RATE, layout), 0
    with (SECOND / f"link-{layout}.packets").open("rb") as file:
        while size := file.read(2):
            if data := file.read(int.from_bytes(size)):
                buffer.put(frames, data)
            frames += 1
    taken = (buffer.take() for _ in range(frames))
    pieces = [decoder.conceal() if tokens is None else decoder.push(tokens) for tokens in taken]
    assert_sounds_as_in_the_second_release(torch.cat([*pieces, decoder.flush()], 1), second[f"link-{layout}"])


@pytest.mark.parametrize("name", ["store", "store-vbr"])
def test_a_store_of_the_second_release_reads_back_exactly_and_decodes(codec, second, name):
    store = vcnac.TokenStore(SECOND / name)
    assert list(store.paths) == ["7.1.wav", "mono.wav"]
    for codes in store:
        assert np.array_equal(codes.tokens, second[f"{name}-{codes.layout}-tokens"])
        assert_sounds_as_in_the_second_release(codec.decode(codes), second[f"{name}-{codes.layout}"])
