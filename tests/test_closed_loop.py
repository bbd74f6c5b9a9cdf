"""The closed-loop model's machinery, on an untrained model: what holds here holds for any weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import TINY, lively_model
from scipy import signal
from sounds import RATE, clip, decibels, speech

import vcnac
from vcnac.model.config import ModelConfig
from vcnac.model.spectral.closed_loop.pulses import PHASE_FRAMES, pulse_train
from vcnac.model.spectral.guide import pitch_grid
from vcnac.model.spectral.transforms import without_offset
from vcnac.model.state import StreamingState
from vcnac.storage.settings import updated
from vcnac.train.batches import TrainingBatch
from vcnac.train.config import preset_named
from vcnac.train.inheritance import inherited
from vcnac.train.objective import Objective
from vcnac.train.pitch_loss import pitch_strengths

V2 = preset_named("v2").model
FRAMES = 6


@pytest.fixture(scope="module")
def model():
    sizes = {name: getattr(TINY, name) for name in ("width", "attention_heads", "patch_width")}
    return lively_model(replace(V2, **sizes), 0.003).eval()


def chunk(channels):
    audio = torch.from_numpy(clip(channels, FRAMES / 25)).float()
    return F.pad(audio, (480, 480))[None]


@torch.no_grad()
def both_ends(model, audio, codebooks, **options):
    """The tokens, the audio that the encoder reckoned with, and the decoder's."""
    state, counts = StreamingState(), options.get("counts")
    encoding, result = model.analyse(audio, codebooks, state, **options)
    decoded = model.decode(encoding.tokens, audio.shape[1], StreamingState(), counts)
    return encoding.tokens, model.synthesise(result, state)[0], decoded


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize("codebooks", [1, 6, 7, 8, 14, 26, 45, 427])
def test_the_decoder_makes_what_the_encoder_measured(model, channels, codebooks):
    tokens, measured, decoded = both_ends(model, chunk(channels), codebooks)
    assert tokens.shape == (1, FRAMES, codebooks) and tokens[..., -1].any()
    assert decibels(decoded - measured) < decibels(measured) - 80


@pytest.mark.parametrize("seed", range(4))
def test_each_frame_may_have_its_own_count_and_be_cut_short(model, seed):
    rng = np.random.default_rng(seed)
    planned = torch.from_numpy(np.exp(rng.uniform(0, 6, (1, FRAMES))).astype(int))
    counts = (planned * torch.from_numpy(rng.choice([0, 0.4, 0.8, 1, 1], FRAMES))).long()
    options = {"counts": counts, "planned": planned, "beam": 1 + seed % 2}
    tokens, measured, decoded = both_ends(model, chunk([1, 2, 6, 2][seed]), int(planned.max()), **options)
    assert not (tokens * (torch.arange(tokens.shape[-1]) >= counts[..., None])).any()
    assert decibels(decoded - measured) < decibels(measured) - 80


@torch.no_grad()
def test_a_frame_s_sound_does_not_depend_on_the_room_for_tokens(model):
    tokens, _, decoded = both_ends(model, chunk(2), 26)
    roomy = model.decode(F.pad(tokens, (0, 300), value=7), 2, StreamingState(), torch.full((1, FRAMES), 26))
    assert decibels(roomy - decoded) < decibels(decoded) - 80


@torch.no_grad()
def test_any_tokens_sound_the_same_whatever_frames_follow(model):
    tokens = torch.randint(4096, (1, 30, 26), generator=torch.manual_seed(0))
    tokens[..., 0] += 10_000
    whole, first = (model.decode(x, 1, StreamingState()) for x in (tokens, tokens[:, :4]))
    assert decibels(whole[..., : first.shape[-1]] - first) < decibels(first) - 80


def test_the_guide_s_tokens_are_the_same_at_every_rate(model):
    first, *others = (both_ends(model, chunk(2), codebooks)[0][..., :5] for codebooks in (5, 26, 200))
    assert all(torch.equal(first, other) for other in others)


def test_every_plan_spends_all_of_its_tokens(model):
    before_the_plan = torch.tensor([[6], [6], [7]])
    assert torch.equal(model.plans.tokens.sum(-1) + before_the_plan, model.plans.totals.expand(3, -1))


def test_one_stereo_token_can_name_any_speakers_with_any_peaks_and_attack(model):
    pairs = torch.stack([model.extra_labels.table, model.speaker_labels["2"].table]).flatten(1)
    assert pairs.unique(dim=1).shape[1] == 2 * (model.loop.max_peaks + 1) * 4


@pytest.mark.parametrize("silent", [[0], [1], [2, 3], [0, 1, 2, 3, 5]])
def test_a_silent_speaker_stays_exactly_silent(model, silent):
    audio = torch.from_numpy(np.random.default_rng(0).normal(0, 0.1, (1, 6, 6720)).astype(np.float32))
    audio[:, silent] = 0
    assert torch.equal(both_ends(model, audio, 26)[2].any(-1), audio.any(-1))


@pytest.mark.parametrize(("channels", "speaker", "hertz"), [(1, 0, 17_010), (2, 1, 333), (6, 3, 9_000)])
def test_a_tone_that_the_guide_lacks_is_named_by_a_peak(model, channels, speaker, hertz):
    audio = 1e-4 * torch.randn(1, channels, 6720, generator=torch.manual_seed(0))
    audio[0, speaker] += 0.1 * torch.sin(2 * torch.pi * hertz / RATE * torch.arange(6720))
    with torch.no_grad():
        envelopes = model.analyse(audio, 26, StreamingState())[1].envelopes
    assert (envelopes.extra_tokens == 1).all()
    assert (envelopes.at_peaks[0, ..., hertz // 25].sum(0) > 0.9).all()
    assert not envelopes.at_peaks[..., : hertz // 25 - 12].any()


@torch.no_grad()
def test_a_gap_is_filled_and_then_fades_to_silence(model):
    tokens = both_ends(model, chunk(2) * torch.tensor([[1.0], [0.0]]), 26)[0]
    counts = torch.tensor([[26] * 4 + [0] * 12])
    decoded = model.decode(F.pad(tokens, (0, 0, 0, 10)), 2, StreamingState(), counts)[0, :, model.latency :]
    levels = decibels(decoded[0, : 14 * 1920].view(14, -1) + 1e-12, 1)
    assert -60 < levels[5] < levels[3] + 10 and levels[10] < levels[5] - 15
    assert not decoded[0, 14 * 1920 :].any() and not decoded[1].any()


def test_pulses_keep_their_pitch_and_forget_where_they_began():
    hertz = torch.full((1, 1, 400), 150.0)
    seeds = torch.randint(10**6, (1, 100), generator=torch.manual_seed(0))
    whole = pulse_train(hertz, seeds, StreamingState())[0, 0]
    late = pulse_train(hertz[..., 40:], seeds[:, 10:], StreamingState())[0, 0]
    assert decibels((whole[6400:] - late)[(PHASE_FRAMES + 2) * 640 :]) < -50
    peaks = signal.find_peaks(whole, height=5)[0]
    assert np.median(16_000 / np.diff(peaks)) == pytest.approx(150, rel=0.01)


@pytest.mark.parametrize("hertz", [80, 155, 420])
def test_the_pitch_that_is_taught_is_the_source_s(hertz):
    saw = torch.from_numpy(signal.sawtooth(2 * np.pi * hertz / RATE * np.arange(9600))).float()
    strengths = pitch_strengths(saw[None, None])[0][0, 0, 10]
    assert pitch_grid()[strengths.argmax()].item() == pytest.approx(hertz, rel=0.015)


@pytest.mark.parametrize("at", [1925, 2900, 3830])
def test_an_attack_token_clears_the_time_before_it(model, at):
    audio = torch.zeros(1, 1, 12_480)
    audio[0, 0, 480 + at :][:200] = 0.3 * torch.randn(200, generator=torch.manual_seed(0))
    decoded = both_ends(model, audio, 26)[2][0, 0, model.latency :]
    assert decibels(decoded[at - 240 : at - 15]) < decibels(decoded[at : at + 240]) - 30


def test_an_attack_with_a_faint_start_is_cleared_before_that(model):
    audio, noise = torch.zeros(1, 1, 12_480), torch.randn(400, generator=torch.manual_seed(0))
    audio[0, 0, 3400:3800] = noise * torch.tensor([0.03, 0.3]).repeat_interleave(200)
    decoded = both_ends(model, audio, 26)[2][0, 0, model.latency - 480 :]
    assert decibels(decoded[2440:3380]) < decibels(audio[0, 0, 3400:3600]) - 30


def test_no_frame_is_louder_than_its_level_allows(model):
    tokens = np.random.default_rng(0).integers(4096, size=(26, 12))
    tokens[0] = 16 * 512  # -44 dBFS
    levels = decibels(vcnac.Codec(model, "").decode(vcnac.Codes(tokens, "mono")).view(12, -1).numpy(), 1)
    assert levels.max() < -44 + 3


@pytest.mark.parametrize("codebooks", [8, 26, 427])
def test_no_tokens_decode_past_the_input_limit(model, codebooks):
    tokens = np.random.default_rng(0).integers(4096, size=(codebooks, 8))
    tokens[0] = 16383
    peak = vcnac.Codec(model, "").decode(vcnac.Codes(tokens, "5.1")).abs().max()
    assert 1 < peak <= 16


def test_an_offset_is_taken_out_and_bass_is_not():
    voice = torch.from_numpy(speech(1.02) * 10 ** (-42 / 20) / speech(1.02).std()).float()[None]
    assert decibels(without_offset(voice + 0.05, StreamingState()) - voice) < -60
    bass = torch.sin(2 * torch.pi * 110 / RATE * torch.arange(voice.shape[-1]))[None, None]
    assert decibels(without_offset(bass, StreamingState()) - bass) < -50


def test_a_lossy_link_trains_the_decoder_alone(model):
    torch.manual_seed(0)
    noise = torch.randn_like(chunk(2)[..., 480:]) / 10  # with no peaks, which would overrule the guide
    batch = TrainingBatch(noise, received=torch.tensor([[26, 26, 0, 26, 9, 26]]))
    terms = Objective(model, replace(preset_named("v2"), mixed_precision=False))(batch).terms
    ends = model.stream_encoder.embed.weight, model.stream_decoder.head.weight
    encoder, decoder = torch.autograd.grad(terms["agreement"], ends, allow_unused=True)
    assert encoder is None and decoder.any()


@pytest.mark.parametrize("codebooks", [26, 100])
def test_every_weight_learns(model, codebooks):
    batch = TrainingBatch(chunk(2)[..., 480:], codebooks)
    loss = sum(Objective(model, replace(preset_named("v2"), mixed_precision=False))(batch).terms.values())
    names, weights = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, weights, allow_unused=True)
    idle = {name.split(".")[0] for name, g in zip(names, gradients, strict=True) if g is None or not g.any()}
    assert idle == ({"embed_plan"} if codebooks == 26 else set())


def test_v2_starts_from_all_of_v1_s_networks():
    parent = vcnac.load("v1", "cpu").model
    weights = inherited(parent, replace(V2, fused_blocks=3), seed=0)
    assert torch.equal(weights["refiners.2.embed.weight"], parent.finisher.embed.weight)
    assert torch.equal(weights["refiners.1.head.weight"], parent.rounds.refiners[1].head.weight)
    assert not weights["noise.signs"].all()
    assert not weights["skeleton.fused_out.2.mlp.down.weight"].any()
    assert weights["shaper.head.weight"].any() and weights["stream_decoder.embed_focus"].any()


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ({"plan_tokens": [26, 8]}, "plan_tokens"),
        ({"gain_tokens": [1]}, "gain_tokens"),
        ({"grouped_rounds": [4]}, "plan_tokens"),
        ({"attack_places": 32}, "ceiling_step_db"),
        ({"groups": 3}, "coded_bins"),
        ({"grups": 4}, "grups"),
    ],
)
def test_a_wrong_setting_is_named(table, name):
    settings = {"focus_preferences": [1.0], "coded_bins": 832, "closed_loop": table}
    with pytest.raises(ValueError, match=name):
        updated(ModelConfig(), settings)


def test_a_setting_that_the_preset_leaves_out_can_be_changed():
    assert updated(V2, {"closed_loop": {"horizon": 2}}).closed_loop.horizon == 2


def test_sparse_noise_has_unit_power_and_seldom_fills_a_bin_twice_in_a_frame(model):
    noise = model.noise(2, torch.arange(500)[None])
    assert noise.square().mean((0, 1, 2, 3)) == pytest.approx(1, abs=0.2)
    assert (noise.prod(-2) != 0).float().mean() < 0.01


def test_a_second_pass_brings_the_bands_nearer_to_their_gains(model):
    torch.manual_seed(0)
    shaper, audio = model.shaper, torch.randn(1, 1, FRAMES * 1920 + 240)
    log_gain = torch.randn(1, 1, 1, 1, V2.closed_loop.gain_bands).expand(1, 1, FRAMES, 8, -1) / 3
    spectrum = shaper.short_time(audio)

    def levels(x):
        return shaper.bands.mean(shaper.short_time(x[..., 240:]).square()).mean(-2).log() / 2

    once, twice = (
        (levels(x) - levels(audio) - log_gain[0, 0, 0, 0]).abs().mean()
        for x in (
            shaper.shaped(spectrum, log_gain.exp(), StreamingState()),
            shaper.settled(spectrum, log_gain, StreamingState()),
        )
    )
    assert twice < 0.85 * once


def test_the_gains_prediction_learns_little_from_what_their_tokens_put_right(model):
    def pull(codebooks):
        _, result = model.analyse(chunk(1), codebooks, StreamingState())
        return torch.autograd.grad(result.shaping.log_gain[..., 36:].sum(), model.shaper.head.bias)[0].sum()

    assert 0 < pull(427) < pull(8) / 2
