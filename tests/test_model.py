"""The parts of the model that have an exact answer."""

import math
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

import vcnac
from vcnac.model import weights
from vcnac.model.config import stored_config
from vcnac.model.shipped import FILE_NAME, shipped_path
from vcnac.model.spectral.detail import DetailCodebooks, water_fill
from vcnac.model.spectral.header import Focus, choose_focus
from vcnac.model.spectral.transforms import MDCT, ShortTime, mdst_from_mdct, rotate
from vcnac.model.state import StreamingState
from vcnac.storage.tensors import read_described, write_described

V1 = stored_config({})


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_mdct_is_exact_to_both_ends_of_a_stream():
    mdct, audio = MDCT(), torch.randn(2, 3 * 1920)
    coefficients = mdct(F.pad(audio, (mdct.MARGIN, mdct.MARGIN)))[:, :, 0]
    then_silence = F.pad(coefficients, (0, 0, 0, 0, 0, 1))
    decoded = mdct.inverse(then_silence, torch.tensor([1.0, 1, 1, 0]), StreamingState())
    assert torch.allclose(decoded, F.pad(audio, (mdct.MARGIN, 1920 - mdct.MARGIN)), atol=1e-4)


def test_a_first_subframe_s_mdst_follows_from_the_mdct():
    cosine, sine = MDCT()(torch.randn(5 * 960))[..., 160 : 160 + V1.focus_bins].unbind(1)
    estimate = mdst_from_mdct(V1.focus_bins) @ cosine.flatten(0, 1)[1:].flatten()
    assert torch.allclose(estimate[16:176].abs(), sine[1, 0, 16:176].abs(), atol=0.05)


def test_the_focus_moves_to_a_loud_high_band():
    power = torch.ones(1, 2, 960)
    power[0, 1, 600] = 1e4
    focus = Focus(choose_focus(power, V1)[:, None], V1)
    assert focus.place.tolist() == [[[0, 3]]]
    numbers, inside = torch.arange(1.0, 961).expand(1, 1, 2, 1, 960), torch.zeros(1, 1, 2, 1, 960, dtype=bool)
    inside[:, :, 0, :, :192] = inside[:, :, 1, :, 480:672] = True
    assert torch.equal(focus.take(numbers).flatten(), numbers[inside])
    assert torch.equal(focus.put(numbers, -focus.take(numbers)), numbers.where(~inside, -numbers))


def test_the_short_time_transform_is_exact():
    transform, audio = ShortTime(), torch.randn(1920)
    assert torch.allclose(
        transform.inverse(transform(F.pad(audio, (240, 0))), StreamingState())[240:], audio[:-240], atol=1e-5
    )


def test_rotation_gives_mid_and_side_and_can_be_undone():
    speakers, angle = torch.randn(1, 6, 5), torch.randn(1, 3, 5)
    streams = rotate(speakers)
    assert torch.allclose(streams[:, 4], (speakers[:, 4] + speakers[:, 5]) / 2**0.5, atol=1e-6)
    assert torch.equal(streams[:, 2:4], speakers[:, 2:4])
    assert torch.allclose(rotate(rotate(speakers, angle), angle, inverse=True), speakers, atol=1e-5)


@pytest.mark.parametrize("spread", [0.5, 3, 8])
def test_water_filling_finds_the_level(spread):
    importance = torch.randn(3, 2, 4, 2, V1.coded_bins) * spread
    rate, water = water_fill(importance, 120)
    assert torch.allclose(rate.sum((1, 3, 4)), torch.tensor(120.0))
    assert torch.allclose((importance - water).relu().sum((1, 3, 4)) / 2, torch.tensor(120.0), rtol=0.05)


def nats_a_stage(config, channels, bins, active, beam):
    """What ten stages deliver on so many `active` coefficients."""
    torch.manual_seed(0)
    codebooks, stages = DetailCodebooks(config, 10, bins), range(10)
    target = torch.randn(2, channels, 100, 2, bins)
    rate = torch.zeros_like(target)
    rate[:, -1, :, 0, :active] = 6 / active
    steps = codebooks.steps(rate)
    decoded = codebooks.decode(codebooks.encode(target, steps, stages, beam), steps, stages)
    assert not decoded[rate == 0].any()
    before, after = (x[rate > 0].square().mean() for x in (target, target - decoded))
    return (before / after).log() / 2 * active / len(stages)


@pytest.mark.parametrize("bins", [V1.focus_bins, V1.coded_bins])
@pytest.mark.parametrize("channels", [1, 6])
def test_detail_stages_come_near_the_rate_distortion_bound(channels, bins):
    greedy, searched = (nats_a_stage(V1, channels, bins, 100, beam) for beam in (1, 4))
    assert 5.7 < greedy < searched < 12 * math.log(2)


def test_a_beam_finds_more_in_a_tree_code():
    plain, tree = (nats_a_stage(replace(V1, branching=on), 1, 672, 600, 4) for on in (False, True))
    assert tree > plain + 0.2


def test_shipped_weights_fit_their_limit():
    assert shipped_path("v1").stat().st_size <= 16 * 2**20


def test_saving_a_loaded_model_changes_nothing(tiny_model, tmp_path):
    model, model_id = weights.load_model(tiny_model)
    weights.save_model(model, tmp_path / FILE_NAME)
    assert vcnac.load(tmp_path).model_id == model_id != vcnac.load().model_id


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": {}}, "do not match"),
        ({"config": {"depth": 3}}, "unknown setting 'depth'"),
        ({"config": {"width": 10**9}}, "width"),
    ],
)
def test_a_wrong_description_is_named(tiny_model, tmp_path, changes, message):
    description, tensors = read_described(tiny_model, "model")
    write_described(tmp_path / "m", "model", description | changes, tensors)
    with pytest.raises(ValueError, match=message):
        vcnac.load(tmp_path / "m")


def test_other_files_are_not_models(tiny_model, tmp_path):
    for content in (
        b"",
        b"RIFF" * 100,
        tiny_model.read_bytes()[:-100],
        safetensors.torch.save({"x": torch.ones(1)}),
    ):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(ValueError, match="not a vcnac model"):
            vcnac.load(tmp_path / "m")
