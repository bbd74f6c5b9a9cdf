import _thread
import errno
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from commands import exit_status
from sounds import RATE, decibels, music, si_sdr

import vcnac
from vcnac import container
from vcnac.audio import AudioReader, AudioWriter, FileFormat, read_audio, write_audio
from vcnac.cli import jobs
from vcnac.files import DecodeOptions, decode_file, encode_file, job, read_codes
from vcnac.layouts import LAYOUTS, MONO, STEREO, SURROUND, layout_named, mix_matrix
from vcnac.metadata.contents import Metadata
from vcnac.metadata.reading import read_metadata
from vcnac.metadata.writing import MAX_TAGS_WRITTEN, TaggedWriter
from vcnac.model.shipped import SHIPPED
from vcnac.runtime import threads

VCNAC = [sys.executable, "-m", "vcnac"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def loads(codec, monkeypatch):
    """Each call to `vcnac.load`. The shipped weights are loaded once for all tests."""
    calls, load = [], vcnac.load

    def recording_load(model=None, device=None):
        calls.append(model)
        return load(model, device) if model else codec

    monkeypatch.setattr(vcnac, "load", recording_load)
    return calls


@pytest.fixture
def run(loads, capsysbinary):
    def run(command, status=0):
        code = exit_status(*command.split())
        out, err = capsysbinary.readouterr()
        assert code == status, err
        return out, err.decode()

    return run


@pytest.fixture
def refuses(run, tmp_path):
    """Asserts one line naming the cause, and that no file appeared or changed."""

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def refuses(command, cause):
        before = files()
        out, err = run(command, status=1)
        assert (out, err.count("\n"), cause in err) == (b"", 1, True), err
        assert files() == before

    return refuses


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def feed_stdin(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(data))))


def clip(name, layout=MONO, seconds=0.3, rate=16_000, level=0.2, is_cut=True):
    """Writes a low tone, the same in every channel. Unless it `is_cut`, there is silence at its edges."""
    wave = level * np.sin(2 * np.pi * 110 * np.arange(round(seconds * rate)) / rate + 1)
    if not is_cut:
        wave[: rate // 40] = wave[-rate // 40 :] = 0
    audio = np.tile(wave, (layout.channels, 1)).astype(np.float32)
    write_audio(name, audio, rate, layout)
    return audio


def samples_of(name):
    return read_audio(name)[0]


@pytest.mark.parametrize(
    ("layout", "rate", "samples"),
    [
        ("mono", 8000, 1),
        ("stereo", 44_100, 1765),
        ("5.1(side)", 48_000, 1920),
        ("quad", 192_000, 7679),
        ("2.1", 11_025, 3000),
        ("mono", 35_467, 35_467),
    ],
)
def test_a_round_trip_keeps_layout_rate_and_length(run, layout, rate, samples):
    audio = clip("a.flac", LAYOUTS[layout], samples / rate, rate)
    _, summary = run("encode a.flac")
    assert "kbit/s" in summary and "x real time" in summary
    assert run("decode a.vcn --quiet") == (b"", "")
    decoded, decoded_rate, decoded_layout = read_audio("a.wav")
    assert (decoded.shape, decoded_rate, decoded_layout.name) == (audio.shape, rate, layout)
    facts = json.loads(run("info a.vcn --json")[0])
    assert (facts["layout"], facts["sample_rate"], facts["samples"]) == (layout, rate, samples)


def test_files_hold_what_the_python_api_gives(run, codec, tmp_path):
    audio = clip("a.wav", STEREO, 1.3, is_cut=False)
    run("encode a.wav --bitrate 4")
    run("decode a.vcn -o b.wav")
    tokens = np.concatenate(list(container.Reader(io.BytesIO((tmp_path / "a.vcn").read_bytes())).tokens()), 1)
    codes = codec.encode(audio, 16_000, bitrate=4)
    np.testing.assert_array_equal(tokens, codes.tokens)
    np.testing.assert_allclose(samples_of("b.wav"), codec.decode(codes), atol=1e-4)


def test_a_file_of_several_steps_has_no_seams(run, codec, monkeypatch, tmp_path):
    monkeypatch.setattr(job, "FILE_STEP_SECONDS", 2)
    audio = clip("a.wav", seconds=4.5, rate=22_050, is_cut=False)
    run("encode a.wav")
    run("decode a.vcn -o b.wav")
    tokens = np.concatenate(list(container.Reader(io.BytesIO((tmp_path / "a.vcn").read_bytes())).tokens()), 1)
    assert (tokens[0] == codec.encode(audio, 22_050).tokens[0].numpy()).mean() > 0.97
    whole = codec.decode(vcnac.Codes(tokens, "mono", 22_050, audio.shape[1]))
    np.testing.assert_allclose(samples_of("b.wav"), whole, atol=1e-4)


def write_tagged(path, tags):
    file_format = FileFormat.named(path.suffix)
    with path.open("wb") as file, TaggedWriter(file, 8000, MONO, file_format, Metadata(tags)) as writer:
        writer.write(np.zeros((1, 80)))


def test_tags_survive_unless_dropped(run, tmp_path):
    tags = {"title": "Étude\x1b[2J", "artist": "誰か"}
    write_tagged(tmp_path / "a.wav", tags)
    run("encode a.wav")
    assert "title: Étude [2J" in run("info a.vcn")[0].decode()
    for name in ("b.wav", "b.flac"):
        run(f"decode a.vcn -o {name}")
        with AudioReader(tmp_path / name) as reader:
            assert read_metadata(reader).tags == tags
    run("encode a.wav --no-tags --force")
    assert json.loads(run("info a.vcn --json")[0])["tags"] == {}


def test_output_layout_rate_and_depth_can_be_chosen(run):
    clip("a.wav")
    run("encode a.wav")
    run("decode a.vcn -o b.flac --layout 5.1 --sample-rate 44100 --bit-depth 16")
    info = soundfile.info("b.flac")
    assert (info.format, info.subtype, info.channels) == ("FLAC", "PCM_16", 6)
    assert (info.samplerate, info.frames) == (44_100, 13_230)


def test_a_loud_downmix_is_turned_down_rather_than_clipped(run):
    clip("a.wav", SURROUND, level=8, is_cut=False)  # Past full scale however faithful the weights are.
    run("encode a.wav")
    run("decode a.vcn -o six.wav")
    run("decode a.vcn -o plain.wav --layout stereo --keep-level")
    plain = samples_of("plain.wav")
    np.testing.assert_allclose(plain, mix_matrix(SURROUND, STEREO) @ samples_of("six.wav"), atol=1e-4)
    assert np.abs(plain).max() > 1
    for name in ("b.wav", "b.flac"):
        assert "turned down" in run(f"decode a.vcn -o {name} --layout stereo")[1]
        np.testing.assert_allclose(samples_of(name), plain / np.abs(plain).max(), atol=1e-6)
    assert "clipped" in run("decode a.vcn -o c.flac --layout stereo --keep-level")[1]
    assert "turned down 7.7 dB" in run("decode a.vcn -o - --layout stereo --bit-depth 16")[1]


def test_float_input_beyond_the_models_range_is_clipped_with_a_warning(run):
    clip("a.wav", level=32_000)
    assert "was clipped at 16" in run("encode a.wav --quiet")[1]


def test_stems_and_film_order_hold_the_same_audio_as_one_file(run, tmp_path):
    write_audio("a.wav", np.random.default_rng(0).normal(0, 0.1, (6, 2000)), 16_000, SURROUND)
    run("encode a.wav")
    run("decode a.vcn -o one.wav")
    run("decode a.vcn -o film.wav --film-order")
    run("decode a.vcn -o stems --stems")
    whole = samples_of("one.wav")
    np.testing.assert_array_equal(samples_of("film.wav"), whole[[0, 2, 1, 4, 5, 3]])
    stems = [samples_of(f"stems/a.{name}.wav")[0] for name in ("L", "R", "C", "LFE", "Ls", "Rs")]
    np.testing.assert_array_equal(stems, whole)
    for command in ("one.wav", "film.wav --film-order", "stems --stems"):
        run(f"encode {command}")
    assert len({read_codes(f"{name}.vcn").tokens.numpy().tobytes() for name in ("one", "film", "stems")}) == 1


def test_a_warning_about_any_stem_is_given_with_its_name(run):
    clip("a.wav", SURROUND, 0.1)
    run("encode a.wav")
    run("decode a.vcn -o stems --stems --bit-depth 16")
    data = bytearray((stem := Path("stems/a.Rs.wav")).read_bytes())
    size = data.index(b"data") + 4
    data[size : size + 4] = (2).to_bytes(4, "little")
    data[size + 4 :] = b"\x80" * len(data[size + 4 :])
    stem.write_bytes(data)
    assert "a.Rs.wav: it holds more audio than its header states" in run("encode stems --stems")[1]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("encode - -o coded/", "stdin has no name"),
        ("decode - --stems -o stems", "stdin has no name"),
        ("encode a.wav -o a.vcn/", "a.vcn is not a folder"),
        ("decode a.vcn --format amb -o decoded/", "cannot write the format 'amb'"),
    ],
)
def test_an_output_that_cannot_be_what_was_asked_for_is_refused(run, refuses, monkeypatch, command, cause):
    clip("a.wav", SURROUND, 0.1)
    run("encode a.wav")
    feed_stdin(monkeypatch, Path("a.wav" if command.startswith("encode") else "a.vcn").read_bytes())
    refuses(command, cause)


def test_an_excerpt_matches_the_whole_from_a_file_or_a_pipe(run, refuses, codec, monkeypatch, tmp_path):
    start = codec.context_frames // 25 + 2.2
    clip("a.wav", seconds=start + 0.5, rate=22_050)
    run("encode a.wav")
    run("decode a.vcn -o whole.wav")
    expected = samples_of("whole.wav")[:, round(start * 22_050) :]
    run(f"decode a.vcn -o part.wav --start {start} --duration 0.2")
    np.testing.assert_allclose(samples_of("part.wav"), expected[:, :4410], atol=1e-4)
    feed_stdin(monkeypatch, (tmp_path / "a.vcn").read_bytes())
    run(f"decode - -o rest.wav --start {start} --duration 99")
    np.testing.assert_allclose(samples_of("rest.wav"), expected, atol=1e-4)
    refuses("decode a.vcn -o late.wav --start 99", "no audio from 99 s")


def test_an_excerpt_takes_the_same_work_wherever_it_starts(run, codec, monkeypatch, tmp_path):
    with (tmp_path / "a.vcn").open("wb") as file:
        writer = container.Writer(file, container.Header(codec.model_id, MONO, 44_100, 26))
        writer.write(np.ones((26, 3700 * 25), int))
        writer.finish(3700 * 44_100)
    frames, decode = [], codec.model.decode

    def counting(tokens, *rest):
        frames.append(tokens.shape[1])
        return decode(tokens, *rest)

    monkeypatch.setattr(codec.model, "decode", counting)
    for start in (10, 3600):
        run(f"decode a.vcn -o b.wav --force --start {start} --duration 0.5")
    assert len(frames) == 2 and frames[0] == frames[1] <= codec.context_frames + 75


def test_pipes_work_both_ways(run, monkeypatch, tmp_path):
    audio = clip("a.wav", seconds=1.01)
    feed_stdin(monkeypatch, (tmp_path / "a.wav").read_bytes())
    coded, _ = run("encode -")
    feed_stdin(monkeypatch, coded)
    assert b"16160 samples" in run("info -")[0]
    feed_stdin(monkeypatch, coded)
    (tmp_path / "b.wav").write_bytes(run("decode -")[0])
    assert samples_of("b.wav").shape == audio.shape


@pytest.mark.parametrize("command", ["encode", "decode"])
def test_output_starts_before_input_ends(run, monkeypatch, tmp_path, command):
    clip("a.wav", seconds=3, rate=48_000)
    if command == "decode":
        run("encode a.wav")
    data = (tmp_path / ("a.wav" if command == "encode" else "a.vcn")).read_bytes()
    output, written_at_read = Pipe(), []

    class Trickle(Pipe):
        def readinto(self, buffer):
            written_at_read.append(len(output.getvalue()))
            return super().readinto(memoryview(buffer)[: len(data) // 30])

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Trickle(data))))
        patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(output))
        run(f"{command} -")
        stdout.detach()
    assert written_at_read[25] > 900


def test_a_folder_is_mirrored_with_one_load_and_a_bad_file_stops_nothing(run, loads, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    clip("in/b.v2.wav")
    clip("in/deep/c.flac")
    (tmp_path / "in/a.wav").write_text("not audio")
    (tmp_path / "in/notes.txt").write_text("left alone")
    _, err = run("encode in -o coded", status=1)
    assert "error: in/a.wav" in err and "2 of 3 files" in err
    assert len(loads) == 1
    run("decode coded -o out --format flac")
    made = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("[co]*/**/*.*"))
    assert made == ["coded/b.v2.vcn", "coded/deep/c.vcn", "out/b.v2.flac", "out/deep/c.flac"]


def test_several_inputs_go_beside_themselves_or_into_one_folder(run, refuses, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("a.wav", "b.flac", "in/deep/c.wav"):
        clip(name, seconds=0.05)
    refuses("encode a.wav b.flac -o both.vcn", "must be a folder")
    refuses("encode a.wav -", "cannot share a pipe")
    assert "2 of 2" in run("encode a.wav b.flac ./a.wav")[1]
    run("encode a.wav in -o coded")
    run("decode b.vcn coded -o out")
    assert {path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("out/**/*.wav")} == {
        "out/a.wav",
        "out/b.wav",
        "out/deep/c.wav",
    }
    (tmp_path / "coded/bad.vcn").write_text("words")
    out, err = run("info coded b.vcn --json", status=1)
    names = [Path(json.loads(line)["file"]).as_posix() for line in out.splitlines()]
    assert names == ["coded/a.vcn", "coded/deep/c.vcn", "b.vcn"]
    assert "bad.vcn: not a .vcn file" in err and "3 of 4 files are intact" in err
    assert run("info coded/deep")[0].startswith(b"file         coded")


def test_update_codes_what_is_new_changed_or_damaged_and_nothing_else(run, refuses, tmp_path):
    def coded(options=""):
        lines = run(f"encode show/in -o show/out --update {options}")[1].splitlines()
        return sorted(Path(line.partition(" -> ")[0]).stem for line in lines if " -> " in line)

    (tmp_path / "old/in").mkdir(parents=True)
    for name in "ab":
        clip(f"old/in/{name}.wav", seconds=0.05)
    run("encode old/in -o old/out")
    (tmp_path / "old").rename(tmp_path / "show")
    clip("show/in/c.wav", seconds=0.05)
    refuses("encode show/in -o show/out", "--update")
    assert (coded(), coded()) == (["c"], [])

    before = (tmp_path / "show/in/a.wav").stat()
    clip("show/in/a.wav", seconds=0.05, level=0.1)
    os.utime("show/in/a.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime("show/in/b.wav", (1, 1))
    assert coded() == ["a"]
    os.truncate("show/out/b.vcn", (tmp_path / "show/out/b.vcn").stat().st_size - 1)
    assert coded() == ["b"]
    assert (coded("--bitrate 6"), coded("--bitrate 6")) == (["a", "b", "c"], [])


def test_update_replaces_only_what_was_made_from_that_source(run, refuses, codec, tmp_path):
    (tmp_path / "other").mkdir()
    clip("a.wav", seconds=0.05)
    clip("other/a.wav", seconds=0.06)
    run("encode a.wav -o joined.vcn")
    (tmp_path / "joined.vcn").write_bytes(2 * (tmp_path / "joined.vcn").read_bytes())
    (tmp_path / "notes.vcn").write_text("words")
    encode_file(codec, "a.wav", "bare.vcn")
    run("encode other/a.wav -o a.vcn")
    for name in ("joined.vcn", "notes.vcn", "bare.vcn", "a.vcn", "other/a.wav"):
        refuses(f"encode a.wav --update -o {name}", "--force replaces it")
    refuses("encode - --update -o a.vcn", "not pipes")
    assert " -> " in run("encode a.wav --update --force")[1]
    assert run("encode a.wav --update --force")[1] == "1 up to date\n"


@pytest.mark.parametrize(
    ("name", "layout", "rate", "written"),
    [
        ("mp3", "stereo", 44_100, 44_100),
        ("mp3", "mono", 96_000, 48_000),
        ("mp3", "stereo", 8000, 32_000),
        ("opus", "5.1(side)", 16_000, 48_000),
        ("ogg", "stereo", 44_100, 48_000),
        ("m4a", "5.1", 35_000, 44_100),
        ("m4a", "7.1", 48_000, 48_000),
        ("opus", "7.1", 48_000, 48_000),
    ],
)
def test_lossy_outputs_hold_what_wav_does(run, name, layout, rate, written):
    hertz = 50 + 10 * np.arange(LAYOUTS[layout].channels)[:, None]
    write_audio(
        "a.flac", 0.1 * np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate), rate, LAYOUTS[layout]
    )
    run("encode a.flac")
    assert run(f"decode a.vcn -o a.{name} -q")[1] == ""
    run(f"decode a.vcn --sample-rate {written}")
    lossy, lossy_rate, _ = read_audio(f"a.{name}")
    length = samples_of("a.wav").shape[1]
    assert lossy_rate == written and 0 <= lossy.shape[1] - length <= 576 * (name == "mp3")
    assert si_sdr(samples_of("a.wav"), lossy[:, :length]) > 10


def test_discrete_channels_get_only_advice_that_works(run):
    write_audio("a.wav", np.zeros((12, 480)), 48_000, layout_named("discrete 12"))
    assert "--layout names the channels" in run("encode a.wav --downmix 5.1", status=1)[1]
    run("encode a.wav --layout 7.1.4 --downmix 5.1 -o b.vcn")
    run("encode a.wav")
    for options in ("-o b.mp3", "-o b.wav --stems"):
        assert "--layout" not in run(f"decode a.vcn {options}", status=1)[1]
    soundfile.write("c.wav", np.zeros((480, 65)), 48_000)
    assert run("encode c.wav", status=1)[1].endswith("up to 64 channels, not 65\n")


def test_what_a_lossy_format_cannot_hold_is_refused(run, refuses):
    clip("a.wav", SURROUND, 0.05)
    run("encode a.wav")
    refuses("decode a.vcn -o a.mp3", "mp3 cannot hold 5.1, only mono, stereo; add --layout stereo")
    refuses("decode a.vcn -o a.m4a --sample-rate 50000", "64000 would do")
    assert run("decode a.vcn -o - --format mp3 --layout stereo")[0].startswith(b"\xff\xfb")


@pytest.mark.parametrize(("seed", "source"), [(0, "a.wav"), (1, "a.flac"), (2, "a.mp3")])
def test_a_clipped_master_keeps_its_level_in_flac(run, monkeypatch, tmp_path, seed, source):
    random, song = np.random.default_rng(seed), music(6)
    song = song[:, random.integers(4 * RATE) :][:, : 2 * RATE]
    master = (song / song.std() * random.uniform(0.6, 1.2)).clip(-1, 1)
    write_audio(source, master, RATE, STEREO)
    run(f"encode {source}")
    assert run("decode a.vcn -o b.flac -q")[1] == ""
    assert decibels(samples_of("b.flac")) == pytest.approx(decibels(master), abs=1.5)
    feed_stdin(monkeypatch, (tmp_path / "a.vcn").read_bytes())
    run("decode - -o c.flac")
    np.testing.assert_allclose(samples_of("c.flac"), samples_of("b.flac"), atol=1e-3)


def test_a_hot_float_source_and_a_downmix_keep_their_headroom(run):
    clip("hot.wav", level=3)
    clip("six.wav", SURROUND, level=0.9)
    run("encode hot.wav six.wav")
    for command in ("hot.vcn", "six.vcn --layout stereo"):
        err = run(f"decode {command} --format flac")[1]
        assert "turned down" in err and "clipped" not in err


def test_small_files_take_a_core_each_and_a_large_one_takes_them_all(run, codec, monkeypatch, tmp_path):
    for name in "abcd":
        clip(f"{name}.wav", seconds=0.1)
    clip("large.wav", seconds=1)
    (tmp_path / "bad.wav").write_text("not audio")
    pair, on_main_thread, encoder = threading.Barrier(2, timeout=30), [], codec.encoder

    def meeting(*arguments, **options):
        on_main_thread.append(threading.current_thread() is threading.main_thread())
        if not on_main_thread[-1]:
            pair.wait()
        return encoder(*arguments, **options)

    monkeypatch.setattr(codec, "encoder", meeting)
    monkeypatch.setattr(threads, "worker_count", lambda: 2)
    lines = run("encode . -o out", status=1)[1].splitlines()
    assert on_main_thread == [False] * 4 + [True]
    assert "error: bad.wav" in lines[2] and "5 of 6 files" in lines[-1]
    assert sorted(path.stem for path in tmp_path.glob("out/*")) == [*"abcd", "large"]


def test_a_signal_stops_the_files_under_way_and_starts_no_more(monkeypatch, tmp_path):
    planned, begun, stopped = [(tmp_path / f"{name}.wav", tmp_path / "out") for name in range(50)], [], []

    def work(source, target, progress):
        begun.append(source)
        time.sleep(0.05)
        if source == planned[0][0]:
            _thread.interrupt_main()
            return job.Report(MONO, 1, 1, [])
        with pytest.raises(jobs.Stopped):
            for _ in range(3000):
                progress(0, None)
                time.sleep(0.01)
        stopped.append(source)

    monkeypatch.setattr(threads, "worker_count", lambda: 2)
    with pytest.raises(jobs.Stopped):
        jobs.run(planned, work, quiet=True, advice={})
    assert 1 <= len(stopped) == len(begun) - 1 < 10


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGHUP")
@pytest.mark.parametrize("nohup", [False, True])
def test_a_hang_up_leaves_no_unfinished_file_and_nohup_is_respected(tmp_path, nohup):
    def work(source, target, progress):
        with job.open_output(target):
            signal.raise_signal(signal.SIGHUP)
        return job.Report(MONO, 1, 1, [])

    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else lambda *_: None)
    try:
        with suppress(jobs.Stopped):
            jobs.run([(tmp_path / "in", tmp_path / "out")], work, quiet=True, advice={})
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert [path.name for path in tmp_path.iterdir()] == ["out"] * nohup


def test_absurd_times_are_refused(refuses, tmp_path):
    (tmp_path / "a.vcn").touch()
    refuses("decode a.vcn --start 1e308", "the start must")
    refuses("decode a.vcn --duration 1e308", "the duration must")


def test_clashes_are_caught_before_any_work(refuses, loads, tmp_path):
    clip("a.wav")
    clip("a.flac")
    refuses("encode . -o out --force", "would both be written to out/a.vcn")
    refuses("encode a.wav -o a.flac", "--force")
    refuses("encode a.wav -o a.wav --force", "is the input")
    refuses("encode absent.wav", "absent.wav: No such file")
    refuses("encode a.wav --bitrate 50000", "kbit/s")
    refuses("encode a.wav --layout 9.9", "mono, stereo, 5.1")
    refuses("decode . -o out", "has no .vcn files")
    refuses("decode a.wav -o b.wma", "wav, flac, mp3")
    refuses("decode a.wav -o b.flac --bit-depth float", "24, 16")
    assert not loads


def test_a_failure_leaves_the_old_output_even_with_force(run, refuses, tmp_path):
    clip("a.wav")
    run("encode a.wav")
    soundfile.write("nan.wav", [0, np.nan], 8000, "FLOAT")
    refuses("encode nan.wav -o a.vcn --force", "NaN")
    refuses("decode nan.wav -o a.wav --force", "not a .vcn file")
    refuses("decode a.vcn --force --layout quad", "mono, stereo, 5.1")
    refuses("decode a.vcn --force --stems", "--layout 5.1")
    refuses("decode a.vcn -o a.flac --layout 5.1 --film-order", "fixed channel order")
    refuses("info a.wav", "not a .vcn file")


def test_a_folder_does_not_go_to_the_name_of_a_file(run, refuses, tmp_path):
    (tmp_path / "in").mkdir()
    clip("in/a.wav", seconds=0.1)
    refuses("encode in -o all.vcn", "as in -o all/\n")
    run("encode in -o take.1")
    refuses("decode take.1 -o all.mp3", "as in -o all/ --format mp3")
    run("decode take.1 -o all.mp3/ --format mp3")
    assert (tmp_path / "all.mp3/a.mp3").is_file()


def test_each_file_of_a_folder_is_decoded_by_its_own_model(run, refuses, tiny_model, tmp_path):
    clip("a.wav", seconds=0.1, is_cut=False)
    codecs = {"first": vcnac.load("v1"), "own": vcnac.load(tiny_model)}
    run("encode a.wav -o coded/first.vcn --model v1")
    run(f"encode a.wav -o coded/own.vcn --model {tiny_model}")
    run(f"decode coded -o out --model {tiny_model}")
    for name, codec in codecs.items():
        codes = read_codes(f"coded/{name}.vcn")
        assert (codes.model, codes.sample_rate, codes.samples) == (codec.model_id, 16_000, 1600)
        np.testing.assert_allclose(samples_of(f"out/{name}.wav"), codec.decode(codes), atol=1e-4)
    refuses("decode coded/own.vcn --model v1", f"{codecs['own'].model_id}, but this is model {SHIPPED['v1']}")
    assert f"{SHIPPED['v1']} (v1)" in run("info coded/first.vcn")[0].decode()
    names = [json.loads(run(f"info coded/{name}.vcn --json")[0])["model_name"] for name in codecs]
    assert names == ["v1", None]


def test_the_command_names_the_option_that_helps_and_the_library_does_not(refuses, codec, tmp_path):
    soundfile.write("wide.wav", np.zeros((80, 8)), 8000)
    clip("cut.wav")
    (tmp_path / "cut.wav").write_bytes((tmp_path / "cut.wav").read_bytes()[:-4000])
    write_tagged(tmp_path / "tags.flac", {"lyrics": "la" * 600_000})
    refuses("encode wide.wav --layout mono", "--layout names the channels")
    for name, option in {"cut.wav": "--recover", "tags.flac": "--no-tags"}.items():
        refuses(f"encode {name}", f"; {option}")
        with pytest.raises(ValueError) as caught:
            encode_file(codec, name, "a.vcn")
        assert "--" not in str(caught.value)


def test_damage_is_located_and_recovery_keeps_the_timing(run, refuses, tmp_path):
    audio = clip("a.wav", seconds=2.5, rate=8000)
    run("encode a.wav")
    data = bytearray((tmp_path / "a.vcn").read_bytes())
    data[1500] ^= 4
    (tmp_path / "a.vcn").write_bytes(data)
    refuses("decode a.vcn -o b.wav", "at byte 1120 (1.00 s); --recover")
    refuses("info a.vcn", "at byte 1120 (1.00 s)")
    assert "1.00 s to 2.00 s is lost" in run("decode a.vcn -o b.wav --recover")[1]
    decoded = samples_of("b.wav")
    assert decoded.shape == audio.shape
    assert np.abs(decoded[:, 9000:15_000]).max() < 1e-3 < np.abs(decoded[:, 17_000:]).max()


def test_recovery_decodes_joined_files_one_after_another(run, refuses, tmp_path):
    for name, layout, seconds in (("a", MONO, 0.3), ("b", MONO, 0.11), ("c", STEREO, 0.1)):
        clip(f"{name}.flac", layout, seconds)
        run(f"encode {name}.flac")
    run("decode .")
    a, b, c = ((tmp_path / f"{name}.vcn").read_bytes() for name in "abc")
    (tmp_path / "ab.vcn").write_bytes(a + b)
    refuses("decode ab.vcn", "another .vcn file after the end")
    assert "2 recordings were joined" in run("decode ab.vcn --recover")[1]
    both = np.concatenate([samples_of("a.wav"), samples_of("b.wav")], 1)
    np.testing.assert_array_equal(samples_of("ab.wav"), both)
    for start in (0.1, 0.25, 0.32):
        run(f"decode ab.vcn --recover --force --start {start} --duration 0.08")
        np.testing.assert_allclose(
            samples_of("ab.wav"), both[:, round(start * 16_000) :][:, :1280], atol=1e-4
        )
    (tmp_path / "ac.vcn").write_bytes(a + c)
    refuses("decode ac.vcn --recover", "differ in layout")
    run("decode ac.vcn --recover --layout stereo")
    np.testing.assert_array_equal(samples_of("ac.wav")[:, 4800:], samples_of("c.wav"))


def test_the_functions_never_write_over_their_own_input(codec, tmp_path):
    clip("a.wav", SURROUND, 0.05)
    encode_file(codec, "a.wav", "b.Ls.wav")
    decode_file(codec, "b.Ls.wav", "stems/a.wav", DecodeOptions(stems=True))
    (tmp_path / "link.vcn").symlink_to("a.wav")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with (tmp_path / "a.wav").open("r+b") as opened:
        for function, *arguments in [
            (encode_file, "a.wav", "a.wav"),
            (encode_file, "a.wav", "link.vcn"),
            (encode_file, "a.wav", "absent/../a.wav"),
            (encode_file, opened, tmp_path / "a.wav"),
            (encode_file, "a.wav", opened),
            (encode_file, "stems", "stems/a.C.wav"),
            (decode_file, "b.Ls.wav", "b.Ls.wav"),
            (decode_file, "b.Ls.wav", "b.wav", DecodeOptions(stems=True)),
        ]:
            with pytest.raises(ValueError, match="is the input"):
                function(codec, *arguments)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(("command", "coder"), [("encode a.wav", "encoder"), ("decode a.vcn", "decoder")])
def test_an_output_that_appears_during_the_run_is_kept(run, codec, monkeypatch, tmp_path, command, coder):
    clip("a.wav", seconds=0.05)
    run("encode a.wav")
    start = getattr(codec, coder)

    def overtaken(*arguments, **options):
        (tmp_path / "out").write_text("the other run's")
        return start(*arguments, **options)

    monkeypatch.setattr(codec, coder, overtaken)
    assert "out: File exists; --force" in run(f"{command} -o out", status=1)[1]
    assert (tmp_path / "out").read_text() == "the other run's"


def test_of_a_flood_of_tags_the_usual_ones_are_written(run, codec, tmp_path):
    tags = {f"{number:x}": "x" for number in range(70_000)} | {"title": "Étude"}
    with (tmp_path / "a.vcn").open("wb") as file:
        writer = container.Writer(file, container.Header(codec.model_id, MONO, 8000, 1, tags))
        writer.write(np.ones((1, 1), int))
        writer.finish(320)
    assert "2000 of its 70001 tags" in run("decode a.vcn -o a.flac")[1]
    with AudioReader(tmp_path / "a.flac") as reader:
        written = read_metadata(reader).tags
    assert (len(written), written["title"]) == (MAX_TAGS_WRITTEN, "Étude")
    assert json.loads(run("info a.vcn --json")[0])["tags"] == tags


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_leaves_no_output(tiny_model, tmp_path):
    pipe = Pipe()
    with AudioWriter(pipe, 48_000, MONO, FileFormat()) as writer:
        writer.write(np.zeros((1, 96_000)))
    command = [*VCNAC, "encode", "-", "-o", "out/a.vcn", "--model", tiny_model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(pipe.getvalue())
        process.stdin.flush()
        deadline = time.monotonic() + 60
        while not list(tmp_path.glob("out/*")) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert list(tmp_path.glob("out/*"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert b"Traceback" not in process.stderr.read()
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("name", ["b.wav", "b.flac"])
def test_a_full_disk_leaves_no_output(run, refuses, name):
    resource = pytest.importorskip("resource")
    clip("a.wav", seconds=1, rate=48_000)
    run("encode a.wav")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        refuses(f"decode a.vcn -o {name}", "File too large")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_disk_that_fills_in_the_last_write_to_stdout_is_one_error(run, tmp_path, unbuffered):
    resource = pytest.importorskip("resource")
    clip("a.wav")
    run("encode a.wav")
    room = len(run("decode a.vcn -o -")[0]) - 100
    with (tmp_path / "b.wav").open("wb") as output:
        result = subprocess.run(
            [*VCNAC, "decode", "a.vcn", "-o", "-"],
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        )
    assert (result.returncode, result.stderr) == (1, b"vcnac: error: a.vcn -> stdout: File too large\n")


def test_an_unbuffered_target_that_takes_part_of_each_write_gets_everything(codec, tmp_path):
    class Slow(io.FileIO):
        def write(self, data):
            return super().write(data[:50])

    clip("a.wav")
    for code, source, name in [(encode_file, "a.wav", "b.vcn"), (decode_file, "b.vcn", "b.wav")]:
        code(codec, source, name)
        with Slow("slow", "w") as target:
            code(codec, source, target)
            assert not target.closed
        assert (tmp_path / "slow").read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not tell that a file appends")
def test_a_target_that_appends_is_written_as_a_pipe(codec, tmp_path):
    clip("a.wav")
    encode_file(codec, "a.wav", "a.vcn")
    decode_file(codec, "a.vcn", pipe := Pipe())
    with (tmp_path / "b.wav").open("ab") as target:
        decode_file(codec, "a.vcn", target)
    assert (tmp_path / "b.wav").read_bytes() == pipe.getvalue()


def test_an_encoders_own_failure_is_one_line(run, refuses, monkeypatch):
    def fail(*_):
        raise av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory")

    clip("a.wav")
    run("encode a.wav")
    monkeypatch.setattr(AudioWriter, "write", fail)
    refuses("decode a.vcn -o a.mp3", "Cannot allocate memory")


@pytest.mark.parametrize("arguments", ["--help", "--version", "encode --help", "info a.vcn"])
def test_light_commands_import_nothing_heavy(tmp_path, arguments):
    with (tmp_path / "a.vcn").open("wb") as file:
        container.Writer(file, container.Header("0" * 32, MONO, 8000, 26)).finish(0)
    command = [VCNAC[0], "-X", "importtime", *VCNAC[1:], *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and result.stdout
    assert not imported & {"torch", "av", "rich"}


@pytest.mark.parametrize("command", ["encode", "decode"])
def test_a_mistyped_name_does_not_wait_for_pytorch(command):
    result = subprocess.run(
        [VCNAC[0], "-X", "importtime", *VCNAC[1:], command, "absent"], capture_output=True, text=True
    )
    assert result.returncode == 1 and "absent: No such file" in result.stderr
    assert "torch" not in {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
