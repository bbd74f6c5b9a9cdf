import runpy
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from sounds import speech

from vcnac.audio import write_audio
from vcnac.dsp.distances import SCALES, mel_filters, si_sdr
from vcnac.evaluate import metrics, perceptual
from vcnac.evaluate.metrics import MEASURED, metrics_for, score
from vcnac.evaluate.signals import Signal, aligned
from vcnac.evaluate.statistics import CodebookUse, EqualRate, Mean
from vcnac.layouts import LAYOUTS, MONO, STEREO, SURROUND

RATE = 48_000
HAS_DISTILL_MOS = find_spec("distillmos") is not None
TIME = np.arange(RATE) / RATE


def noise(channels=1, seconds=1.0, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, (channels, round(seconds * RATE))).astype(np.float32)


def tone(phase=0.0):
    return np.sin(2 * np.pi * 1000 * TIME + phase)


def test_si_sdr_ignores_gain_and_measures_the_rest():
    assert si_sdr(tone()[None], 3 * (tone() + 0.1 * tone(np.pi / 2))[None]) == pytest.approx(20)


def test_si_sdr_counts_a_wrong_balance():
    pair = np.stack([tone(), tone()])
    assert si_sdr(pair, pair * [[1.5], [0.5]]) == pytest.approx(10 * np.log10(4))


def test_si_sdr_is_finite_for_a_copy_and_for_silence():
    assert si_sdr(noise(), noise()) == 100
    assert si_sdr(noise(), 0 * noise()) == -100


def test_only_si_snr_forgives_an_offset():
    assert si_sdr(tone()[None], tone()[None] + 0.5**0.5) == pytest.approx(0, abs=1e-6)
    assert metrics.si_snr(tone()[None], tone()[None] + 0.5**0.5) == 100


def test_ten_times_the_level_adds_one_to_the_mel_distance_at_each_scale():
    # Short windows leave some low bands without a bin, and those differ by nothing.
    filled = sum(mel_filters(*scale).any(1).float().mean() for scale in SCALES)
    assert metrics.mel_distance(noise(), 10 * noise()) == pytest.approx(float(filled), abs=1e-3)
    assert 6 < filled <= 7


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize(("window", "bands"), [(32, 5), (2048, 320)])
def test_mel_filters_are_slaneys(window, bands):
    bank = pytest.importorskip("transformers.audio_utils").mel_filter_bank
    expected = bank(window // 2 + 1, bands, 0, RATE / 2, RATE, norm="slaney", mel_scale="slaney").T
    np.testing.assert_allclose(mel_filters(window, bands), expected, atol=1e-7)


def test_stft_distance_of_a_gain():
    # Noise through a Hann window has Rayleigh magnitudes, with a mean square of 3/8 of the window's length.
    magnitudes = sum(0.1 * np.sqrt(np.pi / 4 * 3 / 8 * window) for window in (2048, 512))
    assert metrics.stft_distance(noise(), 10 * noise()) == pytest.approx(4 + 9 * magnitudes, rel=0.01)


def test_ild_error_keeps_the_side():
    left = np.stack([tone(), 0.5 * tone()])
    assert metrics.ild_error(left, left[::-1].copy()) == pytest.approx(2 * 6.02, abs=0.01)
    assert metrics.ipd_error(left, left[::-1].copy()) == pytest.approx(0, abs=1e-4)


def test_ipd_error_wraps():
    ahead, behind = (np.stack([tone(), tone(phase)]) * np.hanning(RATE) for phase in (3, -3))
    assert metrics.ipd_error(ahead, behind) == pytest.approx(2 * np.pi - 6, abs=0.01)
    assert metrics.ipd_error(noise(2), noise(2, seed=1)) == pytest.approx(np.pi / 2, abs=0.02)


def test_parts_of_surround():
    parts = Signal(np.arange(1, 7, dtype=np.float32)[:, None], RATE, SURROUND).parts()
    values = {name: audio[:, 0].tolist() for name, audio in parts.items()}
    assert values.pop("downmix") == pytest.approx([1 + 8 * 0.5**0.5, 2 + 9 * 0.5**0.5])
    assert values == {"all": [1, 2, 3, 4, 5, 6], "front": [1, 2], "centre": [3], "rear": [5, 6], "LFE": [4]}
    assert list(Signal(noise(4), RATE, LAYOUTS["quad(side)"]).parts()) == ["all", "front", "rear", "downmix"]


def test_each_channel_of_a_surround_pair_has_its_own_score():
    assert {"si_sdr_left", "si_sdr_right"} < set(metrics_for("rear", 2, None))
    both, left = noise(2), noise(2) * np.array([[1], [0]])
    assert [score(name, both, left, SURROUND) for name in ("si_sdr_left", "si_sdr_right")] == [100, -100]
    assert "silent" in score("si_sdr_right", left, both, SURROUND)


def test_each_part_gets_the_metrics_that_suit_it():
    assert "pesq" in metrics_for("all", 1, None)
    assert "pesq" in metrics_for("centre", 1, None)
    assert "pesq" in metrics_for("all", 2, True)
    assert "pesq" not in metrics_for("all", 2, None) + metrics_for("all", 1, False)
    assert "ild" in metrics_for("rear", 2, None)
    assert metrics_for("LFE", 1, None) == ["si_sdr", "si_snr", "mel", "stft"]


@pytest.mark.parametrize("name", MEASURED)
def test_awkward_audio_gives_a_figure_or_a_reason(name):
    assert score(name, 1e-4 * noise(2), noise(2), STEREO) == "the reference is silent"
    for reference, decoded in [(noise(2, 10 / RATE),) * 2, (noise(2, 0.5), 0 * noise(2, 0.5))]:
        result = score(name, reference, decoded, STEREO)
        assert isinstance(result, str) or np.isfinite(result)


def test_a_click_is_not_speech():
    click = np.pad(noise(1, 0.05), ((0, 0), (RATE, RATE)))
    assert score("pesq", click, click, MONO) == "no speech found"
    assert score("stoi", click, click, MONO) == "too little speech"


def test_visqol_prefers_less_noise():
    source = (noise(1, 2) * np.sin(np.arange(2 * RATE) / 3000) ** 4).astype(np.float32)
    slight, heavy = (perceptual.visqol(source, source + gain * noise(1, 2, seed=1)) for gain in (1e-4, 1))
    assert 1 <= heavy < slight - 0.5 < 5


def test_long_audio_is_scored_in_pieces_without_the_silent_ones(monkeypatch):
    monkeypatch.setattr(perceptual, "MAX_SECONDS", 1)
    reference = np.hstack([noise(), 0 * noise(), noise()])
    decoded = np.hstack([noise(), noise(), noise(seed=1)])
    expected = (5 + perceptual.zimtohrli(noise(), noise(seed=1))) / 2
    assert perceptual.zimtohrli(reference, decoded) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["speech16/84-121123-0003", "music/piece-a_02", "surround/bbb_a"])
def test_agrees_with_the_reference_scorer(name, shared, tmp_path):
    scorer = runpy.run_path(str(shared / "score.py"))
    clip, paths = Signal.read(shared / f"data/dev/{name}.flac", 2), [tmp_path / "a.wav", tmp_path / "b.wav"]
    for path, audio in zip(paths, [clip.audio, np.round(clip.audio * 100) / 100], strict=True):
        write_audio(path, audio, clip.sample_rate, clip.layout)
    is_speech = "speech" in name
    for metric, expected in scorer["score"](
        *map(scorer["read"], paths), is_speech, is_speech and HAS_DISTILL_MOS
    ).items():
        ours = score(metric, *(Signal.read(path).parts()["all"] for path in paths), clip.layout)
        assert ours == pytest.approx(expected, abs=1e-4)


def test_zimtohrli_leaves_out_a_silent_channel():
    left = np.array([[1], [0]], np.float32)
    expected = perceptual.zimtohrli(noise(), noise(seed=1))
    assert perceptual.zimtohrli(left * noise(), left * noise(seed=1)) == expected < 4.9


@pytest.mark.skipif(not HAS_DISTILL_MOS, reason="needs distillmos")
def test_distill_mos_prefers_clean_speech_and_leaves_no_torchaudio(capsys):
    clean = speech(2)
    assert (
        score("distill_mos", clean, clean, MONO) > score("distill_mos", clean, clean + noise(1, 2), MONO) + 1
    )
    assert "torchaudio" not in sys.modules or sys.modules["torchaudio"].__spec__
    assert not capsys.readouterr().out


@pytest.mark.parametrize("delay", [-4800, -3, 0, 2, 1105])
def test_a_copy_is_moved_into_line(delay):
    longer = noise(2, 1.2)
    reference, copy = longer[:, 4800:-4800], -0.5 * longer[:, 4800 - delay :]
    start = max(0, -delay)
    np.testing.assert_array_equal(aligned(copy, reference)[:, start:], -0.5 * reference[:, start:])


def test_a_copy_with_another_waveform_is_not_moved():
    for copy in (noise(seed=1), 0 * noise()):
        np.testing.assert_array_equal(aligned(copy, noise()), copy)


def test_equal_rate_is_read_off_the_curve():
    def text(*leads):
        return EqualRate.of(np.tile(leads, (5, 1)), np.tile([32, 8, 16], (5, 1))).text()

    assert text(3, -2, -1) == f"{16 * 2**0.25:.1f}"
    assert text(-1, -1, 1) == f"{8 * 2**0.5:.1f}"
    assert [text(3, 1, 2), text(1, 0, 1), text(-1, -3, -2)] == ["under 8.0", "8.0", "over 32.0"]


def test_equal_rate_has_the_interval_of_its_files():
    # Each file's peer gains a point an octave, and draws level about 16 kbit/s.
    offsets = np.random.default_rng(0).normal(0, 0.5, 100)
    rate = EqualRate.of(offsets[:, None] + [-1, 1], np.tile([8, 32], (100, 1)))
    expected = -offsets.mean() + np.array([0, -1.96, 1.96]) * offsets.std() / 10
    assert np.log2([rate.value, rate.low, rate.high]) - 4 == pytest.approx(expected, abs=0.01)


def test_mean_has_students_interval():
    assert Mean.of([1, 2, 3]) == Mean(2, pytest.approx(4.303 / 3**0.5, abs=1e-3), 3)
    assert Mean.of([1.5]).text(1) == "1.5"


def test_codebook_use():
    assert CodebookUse.of(np.array([0, 0, 5, 7]), 16) == CodebookUse(16, 4, 3, pytest.approx(1.5))
