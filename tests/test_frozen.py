"""What users stored with a released version must open in every later one. See frozen/README.md."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import exit_status
from sounds import EXAMPLES, RATE, eventful, round_trip, speech

import vcnac
from vcnac.audio import read_audio, write_audio
from vcnac.container import Reader
from vcnac.layouts import MONO
from vcnac.train.checkpoint import Checkpoint

FROZEN = Path(__file__).parent / "frozen"
RATES = {"mono": 48_000, "stereo": 44_100, "5.1": 16_000}
each_file = pytest.mark.parametrize(("layout", "codebooks"), [(name, n) for name in RATES for n in (26, 80)])
LONG = json.loads((FROZEN / "long" / "index.json").read_bytes())
KEPT = np.s_[:, ::149]


@pytest.fixture(scope="module")
def references():
    with np.load(FROZEN / "references.npz") as short, np.load(FROZEN / "long" / "references.npz") as long:
        return dict(short) | dict(long)


def tokens_in(path):
    with path.open("rb") as file:
        return np.concatenate(list(Reader(file).tokens()), 1)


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
    path, stored = FROZEN / "long" / f"{name}.vcn", LONG[name]
    assert hashlib.sha256(tokens_in(path).astype("<u2").tobytes()).hexdigest() == stored["tokens"]
    with path.open("rb") as file:
        assert Reader(file).header.tags == stored["tags"]
    model = ["--model", FROZEN / stored["model"]] if "model" in stored else []
    assert exit_status("decode", path, "-o", tmp_path / "decoded.wav", *model) == 0
    audio, rate, layout = read_audio(tmp_path / "decoded.wav")
    assert (layout.name, rate, audio.shape[1]) == (stored["layout"], stored["rate"], stored["samples"])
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


def test_the_run_loads_as_a_model_and_carries_on(tmp_path):
    assert round_trip(vcnac.load(FROZEN / "run"), speech(0.2)).any()
    folder = shutil.copytree(FROZEN / "run", tmp_path / "run")
    assert exit_status("train", "--data", EXAMPLES, "--out", folder, "--steps", 2) == 0
    assert Checkpoint.load(folder).step == 2
