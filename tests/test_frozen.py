"""What users stored with a released version must open in every later one. See frozen/README.md."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import exit_status
from sounds import EXAMPLES, round_trip, speech

import vcnac
from vcnac.audio import read_audio
from vcnac.container import Reader
from vcnac.train.checkpoint import Checkpoint

FROZEN = Path(__file__).parent / "frozen"
RATES = {"mono": 48_000, "stereo": 44_100, "5.1": 16_000}
each_file = pytest.mark.parametrize(("layout", "codebooks"), [(name, n) for name in RATES for n in (26, 80)])


@pytest.fixture(scope="module")
def references():
    with np.load(FROZEN / "references.npz") as arrays:
        return dict(arrays)


@each_file
def test_a_file_s_tokens_read_back_exactly(references, layout, codebooks):
    with (FROZEN / f"{layout}-{codebooks}.vcn").open("rb") as file:
        tokens = np.concatenate(list(Reader(file).tokens()), 1)
    assert np.array_equal(tokens, references[f"{layout}-{codebooks}-tokens"])


@each_file
def test_a_file_decodes_to_its_reference_with_no_option(references, tmp_path, layout, codebooks):
    assert exit_status("decode", FROZEN / f"{layout}-{codebooks}.vcn", "-o", tmp_path / "decoded.wav") == 0
    audio, rate, decoded_layout = read_audio(tmp_path / "decoded.wav")
    assert (rate, decoded_layout.name) == (RATES[layout], layout)
    assert np.abs(audio - references[f"{layout}-{codebooks}-audio"] / 2**15).max() < 2e-4


def test_the_store_reads_back_exactly_and_decodes(codec, references):
    store = vcnac.TokenStore(FROZEN / "store")
    assert store.model_id == codec.model_id
    assert list(store.paths) == ["5.1.wav", "mono.wav", "stereo.wav"]
    for codes in store:
        assert np.array_equal(codes.tokens, references[f"{codes.layout}-26-tokens"])
        assert (
            np.abs(codec.decode(codes).numpy() - references[f"{codes.layout}-26-audio"] / 2**15).max() < 2e-4
        )


def test_the_run_loads_as_a_model_and_carries_on(tmp_path):
    assert round_trip(vcnac.load(FROZEN / "run"), speech(0.2)).any()
    folder = shutil.copytree(FROZEN / "run", tmp_path / "run")
    assert exit_status("train", "--data", EXAMPLES, "--out", folder, "--steps", 2) == 0
    assert Checkpoint.load(folder).step == 2
