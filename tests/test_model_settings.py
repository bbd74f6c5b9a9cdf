"""A model's settings say what its tokens mean, and stored models keep theirs."""

from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import TINY, lively_model
from sounds import RATE, eventful, music, si_sdr

import vcnac
from vcnac.model.config import FIRST_RELEASE, ClosedLoopConfig, ModelConfig
from vcnac.model.shipped import shipped_path
from vcnac.model.weights import save_model
from vcnac.storage.tensors import read_described
from vcnac.train.checkpoint import Checkpoint

RUN = Path(__file__).parent / "frozen" / "run"
OTHER = {
    "first_token_bits": 13,
    "token_bits": 10,
    "max_channels": 8,
    "levels": 40,
    "lowest_level_db": -90.0,
    "level_step_db": 3.0,
    "focus_bins": 128,
    "focus_stride": 96,
    "focus_preferences": (0.0, 0.0, 1.0, 0.3),
    "envelope_bands": 40,
    "coded_bins": 800,
    "max_stage_nats": 0.05,
    "masking_exponent": 0.6,
    "masking_tilt": 0.0,
    "masking_bands_per_neper": 12.0,
    "masking_across_channels": 0.1,
    "noise_fill": 1.0,
}


def codec_with(**settings):
    return vcnac.Codec(lively_model(replace(TINY, **settings)).eval(), "0" * 32)


def test_every_setting_has_a_value_for_the_first_release():
    stored = read_described(shipped_path("v1"), "model")[0]["config"]
    assert sorted([*stored, *FIRST_RELEASE]) == sorted(field.name for field in fields(ModelConfig))


def test_v2_stores_every_closed_loop_setting():
    """One that it lacked would follow the default, and could change how stored files sound."""
    stored = read_described(shipped_path("v2"), "model")[0]["config"]["closed_loop"]
    assert sorted(stored) == sorted(field.name for field in fields(ClosedLoopConfig))


def test_files_of_the_first_release_ignore_new_defaults(monkeypatch):
    before = vcnac.load(RUN).model.config
    monkeypatch.setattr(ModelConfig.__init__, "__defaults__", tuple((asdict(ModelConfig()) | OTHER).values()))
    assert ModelConfig().coded_bins == 800
    assert vcnac.load(RUN).model.config == Checkpoint.load(RUN).config.model == before


@pytest.mark.parametrize("name", OTHER)
def test_each_setting_changes_the_sound(name):
    sounds = []
    for codec in (codec_with(), codec_with(**{name: OTHER[name]})):
        sounds.append(codec.decode(codec.encode(eventful(2)[:, 97_000:103_000], RATE)))
    assert not torch.allclose(*sounds, atol=1e-4)


def test_a_model_with_other_settings_and_hundreds_of_tokens_is_stored_and_codes(tmp_path):
    settings = OTHER | {"focus_preferences": (1.0,) * 5, "max_stage_nats": 0.35, "stage_nats": 5.0}
    model = codec_with(**settings, plans=((6, 6, 7), *[(20, 20)] * 10)).model
    save_model(model, tmp_path / "m")
    codec, audio = vcnac.load(tmp_path / "m", "cpu"), music(0.2)
    assert codec.model.config == model.config
    codes = codec.encode(audio, RATE, codebooks=426)
    assert 512 <= codes.tokens[1:].max() < 1024
    few, all_ = (si_sdr(audio, codec.decode(vcnac.Codes(codes.tokens[:n], "stereo"))) for n in (80, 426))
    assert all_ > few + 3


@pytest.mark.parametrize(
    ("tokens", "message"), [([[0], [1024]], "0 to 1023"), (np.zeros((81, 1), int), "1 to 80 codebooks")]
)
def test_tokens_must_fit_the_model_that_decodes_them(tokens, message):
    codec = codec_with(token_bits=10)
    with pytest.raises(ValueError, match=message):
        codec.decode(vcnac.Codes(tokens, "mono"))
    with pytest.raises(ValueError, match=message):
        codec.decoder(RATE, "mono").push(tokens)


@pytest.mark.parametrize(
    "settings",
    [
        {"focus_bins": 200},
        {"coded_bins": 656},
        {"focus_preferences": ()},
        {"first_token_bits": 8, "levels": 64},
        {"plans": ()},
        {"plans": ((1, 1),)},
    ],
)
def test_settings_that_do_not_fit_together_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ModelConfig(**settings)
