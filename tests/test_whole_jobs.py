"""Promises that span reading, the shipped model and writing, tried as a user would try them."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from commands import exit_status
from sounds import RATE, clip, decibels, music, round_trip, speech
from test_audio import save

from vcnac.audio import read_audio, write_audio
from vcnac.cli import app
from vcnac.files import decode_file, encode_file
from vcnac.layouts import MONO

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "encoder", "layout"),
    [
        ("a.wav", "pcm_s16le", "5.1"),
        ("a.flac", "flac", "5.1(side)"),
        ("a.ogg", None, "5.1"),
        ("a.ac3", "ac3", "5.1(side)"),
    ],
)
def test_a_sound_walking_round_the_room_returns_in_each_speaker(codec, name, encoder, layout):
    turn = RATE // 5
    hum = 0.3 * np.hanning(turn) * np.sin(2 * np.pi * 80 * np.arange(turn) / RATE)  # An LFE can carry it.
    audio = np.kron(np.eye(6), hum).astype(np.float32)
    if encoder:
        save(Path(name), encoder, (audio, layout))
    else:
        soundfile.write(name, audio[[0, 2, 1, 4, 5, 3]].T, RATE)  # Vorbis order.
    encode_file(codec, name, "a.vcn")
    decode_file(codec, "a.vcn", "back.wav")
    decoded, _, found = read_audio("back.wav")
    levels = decibels(decoded[:, : 6 * turn].reshape(6, 6, turn), 2)
    assert (found.name, list(levels.argmax(0))) == (layout, list(range(6)))


def test_seconds_at_a_time_give_the_codes_of_the_whole(codec):
    audio = speech(5.5)
    whole = codec.encode(audio, RATE).tokens
    for seconds in (1, 5):
        encoder = codec.encoder(RATE, "mono")
        pieces = np.split(audio, range(seconds * RATE, audio.shape[1], seconds * RATE), 1)
        tokens = torch.cat([*map(encoder.push, pieces), encoder.flush()], 1)
        # Now and then two codewords tie, and the next frames' tokens follow the choice.
        differing = (tokens != whole).any(0).nonzero()
        assert not len(differing) or differing.max() - differing.min() < 12


def test_unused_surround_channels_stay_silent(codec):
    audio = np.concatenate([music(0.6), speech(0.6), np.zeros((3, round(0.6 * RATE)), np.float32)])
    assert decibels(round_trip(codec, audio), 1)[3:].max() < -70


@pytest.mark.parametrize("channels", [1, 2])
def test_loudness_is_kept(codec, channels):
    audio, meter = clip(channels), pytest.importorskip("pyloudnorm").Meter(RATE)
    before, after = (meter.integrated_loudness(x.T) for x in (audio, round_trip(codec, audio)))
    assert after == pytest.approx(before, abs=1)


@pytest.mark.parametrize(("samples", "level"), [(1, 1), (3, 1e-9), (4000, 1e-20), (4000, 1e-42)])
def test_the_very_short_and_the_nearly_silent_stay_finite_and_small(codec, samples, level):
    audio = level * np.random.default_rng(0).uniform(-1, 1, (2, samples)).astype(np.float32)
    assert np.abs(round_trip(codec, audio)).max() < max(2 * level, 1e-4)


def test_a_second_input_is_never_taken_for_the_output():
    for name in ("a.wav", "b.wav"):
        write_audio(name, speech(0.1), RATE, MONO)
    assert exit_status("encode", "a.wav", "b.wav") == 0
    assert Path("b.wav").read_bytes() == Path("a.wav").read_bytes()


def test_coding_needs_no_extra_no_pickle_and_no_network_and_gives_no_warning():
    write_audio("a.wav", speech(0.1), RATE, MONO)
    extras = "flask matplotlib onnx onnxruntime pesq pyarrow scipy soundfile tensorboard transformers"
    script = f"""
import sys
sys.modules.update(dict.fromkeys({extras.split()}))
sys.addaudithook(lambda event, _: event in ("pickle.find_class", "socket.connect") and print(event))
import torch, vcnac
from vcnac.cli import app
del torch.load
app(["encode", "a.wav", "-q"], standalone_mode=False)
app(["decode", "a.vcn", "-q", "-o", "b.wav"], standalone_mode=False)
"""
    result = subprocess.run([sys.executable, "-W", "default", "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert read_audio("b.wav")[0].shape == (1, RATE // 10)


def test_no_dependency_is_capped():
    needs = PROJECT["dependencies"] + [
        n for extra in PROJECT["optional-dependencies"].values() for n in extra
    ]
    versions = [need.partition(";")[0] for need in needs]  # A marker says where it is needed.
    assert not [need for need in versions if any(cap in need for cap in ("<", "==", "~="))]


@pytest.mark.parametrize("name", [each.name or each.callback.__name__ for each in app.registered_commands])
def test_each_commands_help_has_an_example(name, capsys):
    assert exit_status(name, "--help") == 0
    assert f"\n  vcnac {name} " in capsys.readouterr().out


def test_version_and_shell_completion(capsys, monkeypatch):
    assert exit_status("--version") == 0
    assert capsys.readouterr().out == f"vcnac {PROJECT['version']}\n"
    monkeypatch.setenv("_VCNAC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "vcnac encode --bit")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert exit_status() == 0
    assert capsys.readouterr().out == "--bitrate\n"
