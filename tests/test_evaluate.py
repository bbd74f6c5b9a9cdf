import csv
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import exit_status
from sounds import write_two_tracks

from vcnac.audio import read_audio, write_audio
from vcnac.evaluate import perceptual
from vcnac.evaluate.systems import Opus, Vcnac
from vcnac.layouts import LAYOUTS, MONO, STEREO, SURROUND
from vcnac.model.weights import load_model, save_model

SLOW_METRICS = [f"--skip={name}" for name in ("visqol", "mel", "stft", "zimtohrli", "distill_mos")]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, tiny_model):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()

    def run(*arguments, status=0, model=tiny_model):
        code = exit_status("eval", "in", "--out", "report", "--model", str(model), *SLOW_METRICS, *arguments)
        out, err = capsys.readouterr()
        assert code == status, err
        return out, err

    return run


def write_noise(name, layout=MONO, seed=0, gains=1.0):
    Path(name).parent.mkdir(exist_ok=True)
    audio = np.random.default_rng(seed).normal(0, 0.1, (layout.channels, 9600))
    write_audio(name, audio * np.reshape(gains, (-1, 1)), 16_000, layout)


def rows(name, **wanted):
    with Path("report", name).open(newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def test_scores_each_part_and_says_what_is_missing(run):
    write_noise("in/film/a.wav", SURROUND, gains=[1, 1, 1, 0, 1, 1])
    write_noise("in/film/b.wav", SURROUND, seed=1)
    out, _ = run("--against", "opus:64")
    assert "film: 2 files in 5.1, LFE" in out
    assert "(n=1)" in out
    assert "the reference is silent" in out
    (silent,) = rows("scores.csv", file="film/a.wav", system="opus:64", part="LFE", metric="si_sdr")
    assert (silent["value"], silent["missing"]) == ("", "the reference is silent")
    assert {row["part"] for row in rows("scores.csv", metric="ild")} == {"front", "rear", "downmix"}
    assert {row["part"] for row in rows("scores.csv", metric="pesq")} == {"centre"}
    front = {"system": "opus:64", "part": "front", "metric": "si_sdr"}
    (mean,) = rows("summary.csv", **front)
    assert float(mean["mean"]) == pytest.approx(
        np.mean([float(r["value"]) for r in rows("scores.csv", **front)])
    )
    assert [row["tokens"] for row in rows("codebooks.csv")] == ["30"] * 26


def test_a_named_layout_is_scored_as_such(run):
    write_noise("in/a.flac", LAYOUTS["quad"])
    assert "in ambisonic 1" in run("--layout", "ambisonic")[0]


def test_the_readers_warnings_are_passed_on(run):
    write_two_tracks("in/film.mka")
    _, err = run("--seconds", "0.5")
    assert "warning: film.mka: audio track 1 of 2 was taken" in err and "gaps in the audio were filled" in err


def test_one_bad_file_or_system_does_not_stop_the_run(run):
    for name in ("in/a.wav", "in/b.wav", "theirs/a.flac"):
        write_noise(name)
    Path("in/bad.wav").write_text("not audio")
    _, err = run("--against", "theirs", status=1)
    assert "error: bad.wav: not an audio file" in err
    assert "error: b.wav: folder@theirs: the folder has no files of this name" in err
    assert [row["files"] for row in rows("summary.csv", metric="si_sdr")] == ["2", "1"]
    assert "not an audio file" in rows("scores.csv", file="bad.wav")[0]["missing"]


def test_a_rerun_redoes_only_what_changed(run, monkeypatch, tiny_model):
    coded = []
    for system in (Vcnac, Opus):

        def recording(self, source, code=system.code):
            coded.append(f"{type(self).__name__} {source.name}")
            return code(self, source)

        monkeypatch.setattr(system, "code", recording)

    def work_of(**options):
        coded.clear()
        run("--against", "opus:12", "--against", "theirs", "--skip", "pesq", "--skip", "stoi", **options)
        return coded

    for name in ("in/a.wav", "in/b.wav", "theirs/a.wav", "theirs/b.wav"):
        write_noise(name, seed=ord(Path(name).stem))
    assert len(work_of()) == 4
    first = rows("scores.csv")
    assert work_of() == []
    assert rows("scores.csv") == first

    write_noise("in/b.wav", seed=2)
    write_noise("theirs/a.wav", seed=3)
    assert work_of() == ["Vcnac b.wav", "Opus b.wav"]
    assert float(rows("scores.csv", file="a.wav", system="folder@theirs", metric="si_sdr")[0]["value"]) < 0

    model, _ = load_model(tiny_model)
    with torch.no_grad():
        next(model.parameters()).add_(0.01)
    save_model(model, Path("other.safetensors"))
    assert work_of(model="other.safetensors") == ["Vcnac a.wav", "Vcnac b.wav"]


def test_two_models_and_the_rate_at_which_a_peer_equals_the_first(run, tiny_model):
    for seed in range(5):
        write_noise(f"in/{seed}.wav", seed=seed)
    options = ["--against=opus:6,96", "--against=vcnac:2,12@v1", "--skip=pesq", "--skip=stoi"]
    assert f"each peer equals vcnac@{tiny_model}" in run(*options)[0]
    assert [row["peer"] for row in rows("equal-rates.csv")] == ["opus", "vcnac@v1"]

    run(*options, model="v1")
    (equal,) = rows("equal-rates.csv", peer="opus", metric="si_sdr")
    lowest, highest = (
        float(rows("summary.csv", system=f"opus:{n}", metric="bitrate")[0]["mean"]) for n in (6, 96)
    )
    assert lowest < float(equal["low95"]) < float(equal["bitrate"]) < float(equal["high95"]) < highest

    Path("in/0.wav").unlink()
    assert "each peer equals" not in run(*options)[0]


def test_a_late_copy_is_aligned_and_one_that_drops_a_channel_is_flagged(run):
    write_noise("in/a.wav", STEREO)
    write_noise("mute/a.wav", STEREO, gains=[1, 0])
    Path("late").mkdir()
    write_audio("late/a.wav", np.pad(read_audio("in/a.wav")[0], ((0, 0), (400, 0))), 16_000, STEREO)
    out, _ = run("--against", "folder:7@late", "--against", "folder:7@mute", "--seconds", "0.5")
    assert float(rows("scores.csv", system="folder:7@late", metric="si_sdr")[0]["value"]) > 35
    assert "for dropping channels: folder:7@mute\n" in out
    # Every mean is near 7 kbit/s, and the axis still has a scale.
    labels = re.findall(r">([^<]+)</text>", Path("report/plots/1-si_sdr.svg").read_text())
    assert labels.index("kbit/s spent") >= 3


def test_distill_mos_is_missing_until_it_is_installed(run, monkeypatch):
    write_noise("in/a.wav")
    monkeypatch.setattr(sys.modules[__name__], "SLOW_METRICS", SLOW_METRICS[:-1])
    monkeypatch.setitem(sys.modules, "distillmos", None)
    perceptual._distill_mos_model.cache_clear()
    assert "pip install --no-deps distillmos xls-r-sqa\n" in run()[0]
    monkeypatch.setattr(perceptual, "_distill_mos_model", lambda: torch.std)
    assert "no-deps" not in run()[0]
    assert float(rows("scores.csv", metric="distill_mos")[0]["value"]) > 0


def test_speech_patterns_pooling_and_excerpts(run):
    write_noise("in/talk/a.wav")
    write_noise("in/rain/b.wav", seed=1)
    out, _ = run("--speech", "talk/*", "--pool", "--seconds", "0.52")
    assert out.startswith("2 files in mono\n")
    assert [row["file"] for row in rows("scores.csv", metric="stoi")] == ["talk/a.wav"]
    assert rows("codebooks.csv")[0]["tokens"] == "26"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that allows any name")
def test_names_stay_text(run):
    for name in ("=1+1.wav", "<b>$x^$.wav", os.fsdecode(b"\xff\x1b.wav")):
        write_noise("in/clip.wav", STEREO)
        Path("in/clip.wav").rename(Path("in", name))
    run("--seconds", "0.5")
    assert {row["file"] for row in rows("scores.csv")} == {"'=1+1.wav", "<b>$x^$.wav", r"\udcff\x1b.wav"}
    assert "&lt;b&gt;$x^$.wav" in Path("report/index.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--against mp3:128", "neither a path nor KIND"),
        ("--against opus", "Opus needs a bitrate"),
        ("--against vcnac:48000", "vcnac:48000: no model has"),
        ("--against folder@nowhere", "no folder of audio"),
        ("--skip loudness", "no metric 'loudness'"),
        ("--out in", "already holds other files"),
    ],
)
def test_refuses_before_writing_anything(arguments, cause, run):
    write_noise("in/a.wav")
    _, err = run(*arguments.split(), status=1)
    assert cause in err
    assert err.count("\n") == 1
    assert sorted(map(str, Path().rglob("*"))) == ["in", str(Path("in/a.wav"))]


def test_refuses_an_empty_folder(run):
    assert "in has no audio files" in run(status=1)[1]


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "vcnac.evaluate.report", raising=False)
    monkeypatch.delitem(sys.modules, "vcnac.evaluate.plots", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install "vcnac[eval]"' in run(status=1)[1]
