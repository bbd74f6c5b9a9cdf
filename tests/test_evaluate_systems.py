import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from scipy import signal
from sounds import film

import vcnac
from vcnac.audio import write_audio
from vcnac.dsp.distances import si_sdr
from vcnac.evaluate.choices import Choice, chosen_systems
from vcnac.evaluate.neural import snac_class
from vcnac.evaluate.signals import Original, Signal
from vcnac.layouts import LAYOUTS


@pytest.fixture
def source_in(tmp_path):
    def source_in(layout, seconds=1.0, rate=48_000):
        """Different noise under 3 kHz in each channel, and a hum in the LFE."""
        layout, samples = LAYOUTS[layout], round(seconds * rate)
        noise = np.random.default_rng(0).normal(0, 0.2, (layout.channels, samples))
        audio = signal.sosfilt(signal.butter(4, [300, 3000], "band", fs=rate, output="sos"), noise)
        audio[np.array(layout.speakers) == "LFE"] = 0.1 * np.sin(2 * np.pi * 80 * np.arange(samples) / rate)
        clip = Signal(audio.astype(np.float32), rate, layout)
        write_audio(tmp_path / "clip.wav", clip.audio, rate, layout)
        return Original("clip.wav", clip, tmp_path / "clip.wav", None)

    return source_in


def opened(name):
    (choice,) = Choice.parse(name)
    return choice.open("cpu")


def coded_by(name, source):
    coded = opened(name).code(source)
    assert coded.signal.audio.shape == source.signal.audio.shape
    assert np.isfinite(coded.signal.audio).all()
    return coded


def test_names(tmp_path, tiny_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Choice.parse("opus-cbr:12.5,8") == [Choice("opus-cbr", 12.5), Choice("opus-cbr", 8)]
    assert Choice.parse("encodec:6@a/b@c") == [Choice("encodec", 6, "a/b@c")]
    assert Choice.parse(str(tmp_path)) == [Choice("folder", None, str(tmp_path))]
    for model in ("v1", str(tiny_model), str(tiny_model.parent)):
        assert Choice.parse(model) == [Choice("vcnac", None, model)]
    (tmp_path / "v1").mkdir()
    with pytest.raises(ValueError, match=r"write \./v1 or vcnac@v1"):
        Choice.parse("v1")


def test_vcnac_is_charged_for_its_whole_file(source_in, tiny_model):
    source, codec = source_in("stereo", rate=44_100), vcnac.load(tiny_model, "cpu")
    coded = coded_by(f"vcnac:4@{tiny_model}", source)
    expected = codec.decode(vcnac.Codes(np.array(coded.tokens), "stereo", 44_100))
    np.testing.assert_allclose(coded.signal.audio[:, 250:-250], expected[:, 250:-250], atol=1e-4)
    assert len(coded.tokens) == 13
    assert 3950 + 8 * 40 < coded.bits < 3950 + 8 * 120


def test_vcnac_can_have_a_variable_rate(source_in):
    source = source_in("mono", 0.6)
    write_audio(source.wav, source.signal.audio * (np.arange(28_800) < 9600), 48_000, source.signal.layout)
    (choice,) = chosen_systems(None, 6, [], vbr=True)
    coded = coded_by(str(choice), source)
    assert len(coded.tokens[0]) < 9 and opened("vcnac:6").identity(source) != choice.open().identity(source)
    with pytest.raises(ValueError, match="constant rates"):
        opened("vcnac-vbr@v1")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_opus_returns_every_channel_in_place_and_on_time(layout, source_in):
    source = source_in(layout, 0.5, 44_100)
    decoded = coded_by(
        f"opus:{96 * max(source.signal.layout.coded.channels, source.signal.layout.channels)}", source
    ).signal.audio
    assert min(map(si_sdr, source.signal.audio, decoded)) > 12


@pytest.mark.parametrize("rate", [8_000, 11_025, 16_000, 22_050, 96_000])
def test_opus_is_on_time_at_any_sample_rate(rate, source_in):
    source = source_in("mono", 0.5, rate)
    assert si_sdr(source.signal.audio, coded_by("opus:96", source).signal.audio) > 12


def test_opus_keeps_surround_apart_at_a_low_rate(source_in):
    source = source_in("5.1", 2)
    source.signal.audio[:4] = 0
    coded = coded_by("opus-cbr:32", source)
    levels = coded.signal.audio.std(axis=1)
    assert levels[4:].min() > 10 * levels[:4].max()
    assert coded.bits / 2 == pytest.approx(32_000, rel=0.03)


def test_variable_rate_opus_is_measured(source_in):
    source = source_in("mono")
    source.signal.audio[:] = 0
    assert coded_by("opus:64", source).bits < 0.5 * coded_by("opus-cbr:64", source).bits


def test_opus_keeps_to_its_rate_on_a_film(source_in):
    """With its surround masking, libopus spends several times the rate on this."""
    source = source_in("5.1", 2)
    source.signal.audio[:] = film(2)
    assert coded_by("opus:48", source).bits / 2 == pytest.approx(48_000, rel=0.25)


def test_a_folder_pairs_files_by_name(source_in, tmp_path):
    source, folder = source_in("stereo"), tmp_path / "decoded"
    folder.mkdir()
    write_audio(folder / "clip.flac", source.signal.audio, 48_000, source.signal.layout)
    assert coded_by(f"folder:64@{folder}", source).bits == 64_000
    assert coded_by(str(folder), source).bits is None
    for other, reason in [(source_in("mono"), "is stereo"), (source_in("stereo", 2), "lasts 1.00 s")]:
        with pytest.raises(ValueError, match=reason):
            coded_by(str(folder), other)


def saved(folder, name, **settings):
    """A small model with random weights."""
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{name}Config")(codebook_size=16, **settings)
    getattr(transformers, f"{name}Model")(config).save_pretrained(folder / "model")
    return folder / "model"


def test_mimi_pays_for_each_channel(source_in, tmp_path):
    sizes = {"hidden_size": 16, "upsample_groups": 16, "intermediate_size": 16, "num_filters": 4}
    quantiser = {"codebook_dim": 8, "vector_quantization_hidden_dimension": 8, "num_quantizers": 4}
    model = saved(tmp_path, "Mimi", num_hidden_layers=1, **sizes, **quantiser)
    assert coded_by(f"mimi@{model}", source_in("mono", 0.8)).bits == 10 * 4 * 4
    assert coded_by(f"mimi:0.1@{model}", source_in("5.1", 0.8)).bits == 6 * 10 * 2 * 4
    with pytest.raises(ValueError, match=r"from 0\.05 to 0\.2 kbit/s"):
        opened(f"mimi:1@{model}")
    with pytest.raises(ValueError, match="holds a mimi model"):
        opened(f"dac@{model}")


def test_mono_encodec(source_in, tmp_path):
    model = saved(tmp_path, "Encodec", hidden_size=8, num_filters=2, target_bandwidths=[0.6, 1.2])
    assert coded_by(f"encodec:0.6@{model}", source_in("stereo")).bits == 2 * 600
    with pytest.raises(ValueError, match=r"bitrates are 0\.6, 1\.2"):
        opened(f"encodec:5@{model}")


def test_stereo_encodec_takes_pairs_and_pays_for_its_gains(source_in, tmp_path):
    chunked = {"sampling_rate": 48_000, "chunk_length_s": 1.0, "overlap": 0.01, "normalize": True}
    sizes = {"hidden_size": 8, "num_filters": 2, "target_bandwidths": [1.2]}
    model = saved(tmp_path, "Encodec", audio_channels=2, **chunked, **sizes)
    one_run = (150 + 77) * 2 * 4 + 2 * 32
    for layout, runs in [("mono", 1), ("stereo", 1), ("5.1", 4)]:
        assert coded_by(f"encodec@{model}", source_in(layout, 1.5)).bits == runs * one_run


def test_dac_and_the_identity_of_weights(source_in, tmp_path):
    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "n_codebooks": 3}
    name, source = f"dac@{saved(tmp_path, 'Dac', **sizes)}", source_in("stereo")
    assert coded_by(name, source).bits == 2 * 32 * 3 * 4
    before = opened(name).identity(source)
    assert opened(name).identity(source) == before
    saved(tmp_path, "Dac", **sizes)
    assert opened(name).identity(source) != before


@pytest.mark.skipif(not find_spec("snac"), reason="needs snac")
def test_snac_counts_each_scale(source_in, tmp_path):
    config = {"sampling_rate": 16_000, "encoder_dim": 2, "decoder_dim": 8, "attn_window_size": None}
    config |= {"encoder_rates": [8, 10], "decoder_rates": [10, 8], "codebook_size": 16, "vq_strides": [4, 1]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(snac_class()(**config).state_dict(), tmp_path / "pytorch_model.bin")
    coded = coded_by(f"snac@{tmp_path}", source_in("stereo"))
    assert [len(row) for row in coded.tokens] == [2 * 50, 2 * 200]
    assert coded.bits == 500 * 4


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(
        ValueError, match=r'mimi: transformers is not installed.*pip install "vcnac\[peers\]"'
    ):
        opened("mimi")


def test_a_package_that_fails_to_load_is_one_line(tmp_path, monkeypatch):
    (tmp_path / "snac.py").write_text("import torch\ntorch.jit.no_such_thing")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "snac", raising=False)
    with pytest.raises(ValueError, match=r"snac: a package of vcnac\[peers\].*AttributeError.*no_such_thing"):
        opened("snac")
