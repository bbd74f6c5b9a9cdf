"""Layouts of several groups, through the default model."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sounds import RATE, speech

import vcnac
from vcnac.audio import read_audio, write_audio
from vcnac.files import DecodeOptions, decode_file, encode_file, read_codes
from vcnac.layouts import MONO, groups_of, layout_named, mix_matrix
from vcnac.layouts.ambisonics import plane_waves
from vcnac.runtime.steering import steered
from vcnac.tokens.tokeniser import tokenize_folder

quick = settings(max_examples=8, deadline=None, derandomize=True, database=None)
VOICE = speech(1).ravel()[: RATE // 4]
SOUNDS = {"voice": VOICE, "noise": np.random.default_rng(0).normal(0, 0.1, len(VOICE))}
RUMBLE = 0.2 * np.sin(2 * np.pi * 60 * np.arange(len(VOICE)) / RATE) * np.hanning(len(VOICE))


@quick
@given(
    name=st.sampled_from(["6.1", "7.1", "5.1.2", "5.1.4", "7.1.4", "discrete 3"]),
    sound=st.sampled_from(list(SOUNDS)),
    draw=st.randoms(),
)
def test_a_lone_sound_returns_to_its_speaker(codec, name, sound, draw):
    layout = layout_named(name)
    audio, channel = np.zeros((layout.channels, len(VOICE))), draw.randrange(layout.channels)
    audio[channel] = RUMBLE if layout.speakers[channel] == "LFE" else SOUNDS[sound]
    codes = codec.encode(audio, RATE, layout=name)
    assert codes.bitrate == pytest.approx(7.85 * len(groups_of(layout)))
    power = codec.decode(codes).square().sum(1).numpy()
    assert power[channel] > 10**1.5 * np.delete(power, channel).sum()
    assert 0.5 < power[channel] / np.square(audio).sum() < 2


def degrees_off(field, direction):
    w, y, z, x = np.asarray(field)[:4]
    intensity = np.stack([x, y, z]) @ w
    return np.degrees(np.arccos(min(1, intensity @ direction / np.linalg.norm(intensity))))


def direction_of(seed):
    """Every other one lies midway between two groups' axes, where they may draw the same noise."""
    direction = np.random.default_rng(seed).normal(size=3)[[0, seed % 2, 2]]
    return direction / np.linalg.norm(direction)


@pytest.mark.parametrize("sound", SOUNDS)
@pytest.mark.parametrize(("order", "count"), [(1, 8), (2, 2), (3, 2)])
def test_an_ambisonic_source_keeps_its_direction(codec, order, count, sound):
    directions = [direction_of(seed) for seed in range(count)]
    fields = [plane_waves(direction[None], order) * SOUNDS[sound] for direction in directions]
    decoded = codec.decode(codec.encode(fields, RATE, layout="ambisonic"))
    assert max(map(degrees_off, decoded, directions)) < 10


@quick
@given(seed=st.integers(0, 999), sources=st.sampled_from([[0, 0, 0], [0, 1, 1], [0, 1, 2]]))
def test_steering_undoes_the_groups_own_gains_and_noises(seed, sources):
    rng, direction = np.random.default_rng(seed), direction_of(seed)
    groups = groups_of(layout_named("ambisonic 1"))
    noises = rng.normal(0, 0.1, (3, RATE // 4))[sources] * 10 ** (rng.uniform(-1.5, 1.5, (3, 1)) / 20)
    wave = plane_waves(direction[None], 1)
    beams = np.concatenate(
        [group.gains_in @ wave * noise for group, noise in zip(groups, noises, strict=True)]
    )
    beams = steered(torch.from_numpy(beams).float(), RATE).numpy()
    field = np.concatenate([group.gains_out for group in groups], 1) @ beams
    assert degrees_off(field, direction) < 10
    assert field[0].std() == pytest.approx(noises.std(), 0.05)


def test_steering_leaves_an_exact_field_alone():
    gains = np.concatenate([group.gains_in for group in groups_of(layout_named("ambisonic 1"))])
    beams = torch.from_numpy(gains @ np.pad(np.random.default_rng(0).normal(size=(4, 6000)), [(0,), (6000,)]))
    torch.testing.assert_close(steered(beams.float(), RATE), beams.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["7.1.4", "FL+FR+FC+BC", "discrete 4", "ambisonic 1", "b-format 4"])
def test_a_labelled_file_needs_no_flag_and_comes_back_with_its_label(codec, tmp_path, name):
    layout, source, coded = layout_named(name), tmp_path / "in" / "a.wav", tmp_path / "a.vcn"
    source.parent.mkdir()
    write_audio(
        source, np.linspace(0.1, 1, layout.channels)[:, None] * np.pad(VOICE[:2000], 900), 44_100, layout
    )
    encode_file(codec, source, coded)
    decode_file(codec, coded, tmp_path / "b.wav")
    audio, _, label = read_audio(tmp_path / "b.wav")
    assert label == layout and read_codes(coded).layout == name
    if "discrete" in name:
        with pytest.raises(ValueError, match="no rule to mix"):
            codec.decode(read_codes(coded), layout="mono")
    else:
        mono = codec.decode(read_codes(coded), layout="mono")
        np.testing.assert_allclose(mono, mix_matrix(layout, MONO) @ audio, atol=1e-4)
    tokenize_folder(codec, source.parent, tmp_path / "store")
    (stored,) = vcnac.TokenStore(tmp_path / "store")
    assert stored.layout == name and (stored.tokens == read_codes(coded).tokens).float().mean() > 0.9


def test_b_format_is_known_by_its_guid_and_converts_to_ambix_and_back(codec, shared, tmp_path):
    (source,) = (shared / "data").rglob("b-format.amb")
    audio, rate, layout = read_audio(source)
    assert layout.name == "b-format 4"
    write_audio(tmp_path / "a.wav", audio[:, :4000], rate, layout)
    encode_file(codec, tmp_path / "a.wav", coded := tmp_path / "a.vcn")
    decode_file(codec, coded, tmp_path / "ambix.flac", DecodeOptions(layout="ambisonic"))
    decode_file(codec, coded, tmp_path / "b.amb")
    (ambix, _, label), (w, x, y, z) = read_audio(tmp_path / "ambix.flac"), read_audio(tmp_path / "b.amb")[0]
    assert (
        label.name == "ambisonic 1"
        and (tmp_path / "b.amb").read_bytes().count(source.read_bytes()[48:60]) == 1
    )
    np.testing.assert_allclose(ambix, [2**0.5 * w, y, z, x], atol=1e-4)
