import errno
import gc
import io
import re
import struct
import sys
from itertools import product
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from vcnac.audio import AudioReader, AudioWriter, FileFormat, ReadOptions, find_audio, read_audio, write_audio
from vcnac.files.stems import StemReader, stem_paths
from vcnac.layouts import LAYOUTS, MONO, STEREO, SURROUND, ChannelCountError, layout_named
from vcnac.metadata.reading import read_metadata

RATE = 48_000


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def noise(channels, samples=RATE):
    return np.random.default_rng(0).uniform(-0.5, 0.5, (channels, samples)).astype(np.float32)


def tones(channels):
    """One second with 40 Hz in the first channel, 50 Hz in the next and so on: low enough for an LFE."""
    hertz = 40 + 10 * np.arange(channels)[:, None]
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE)).astype(np.float32)


def tone_numbers(audio):
    return list((np.abs(np.fft.rfft(audio, RATE)).argmax(axis=1) - 35) // 10)


def save(path, codec, *tracks, tags=None, **options):
    """Write (audio, layout name) tracks as another program would."""
    with av.open(str(path) if isinstance(path, Path) else path, "w", **options) as container:
        container.metadata.update(tags or {})
        streams = [container.add_stream(codec, rate=RATE, layout=layout) for _, layout in tracks]
        for stream, (audio, layout) in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(audio.T.reshape(1, -1).copy(), "flt", layout)
            frame.sample_rate, frame.pts = RATE, 0
            container.mux(stream.encode(frame) + stream.encode(None))
    return path


def as_file_and_pipe(path, data):
    path.write_bytes(data)
    return path, io.BufferedReader(Pipe(data))


def every_way(path, data):
    return *as_file_and_pipe(path, data), io.BufferedReader(io.BytesIO(data))


def read(source, **options):
    with AudioReader(source, ReadOptions(**options)) as reader:
        return np.concatenate(list(reader.blocks(0.3)), axis=1), reader


def tags_of(path):
    with AudioReader(path) as reader:
        return read_metadata(reader).tags


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_comes_back_with_its_label(tmp_path, layout, suffix):
    audio = noise(layout.channels, 1001)
    if suffix == ".flac" and layout.channels > 8:
        with pytest.raises(ValueError, match="up to 8 channels"):
            write_audio(tmp_path / "a.flac", audio, 44_100, layout)
        return
    write_audio(tmp_path / f"a{suffix}", audio, 44_100, layout)
    restored, rate, found = read_audio(tmp_path / f"a{suffix}")
    assert (rate, found, restored.dtype) == (44_100, layout, np.float32)
    np.testing.assert_allclose(restored, audio, atol=2**-23)


@pytest.mark.parametrize(("name", "mask"), [("5.1", 0x3F), ("5.1(side)", 0x60F), ("quad", 0x33)])
def test_wav_carries_the_channel_mask(tmp_path, name, mask):
    write_audio(tmp_path / "a.wav", noise(LAYOUTS[name].channels, 5), RATE, LAYOUTS[name])
    data = (tmp_path / "a.wav").read_bytes()
    assert struct.unpack_from("<I", data, data.index(b"fmt ") + 28) == (mask,)


@pytest.mark.parametrize(
    ("name", "depth"), [("wav", "16"), ("wav", "24"), ("wav", "32"), ("flac", "16"), ("flac", "24")]
)
def test_integer_samples_round_and_clip_but_never_wrap(name, depth):
    file = io.BytesIO()
    with AudioWriter(file, RATE, MONO, FileFormat.named(name, depth)) as writer:
        writer.write(np.array([[0.25, 1, -1, 1.5, -1.5, 1e-4]], np.float32))
    file.seek(0)
    with soundfile.SoundFile(file) as written:
        assert written.subtype == f"PCM_{depth}"
        np.testing.assert_allclose(written.read(), [0.25, 1, -1, 1, -1, 1e-4], atol=2.0 ** (1 - int(depth)))
    assert writer.clipped_samples == 2


@pytest.mark.parametrize(("name", "rate"), [("mp3", 44_100), ("mp3", RATE), ("m4a", 44_100), ("opus", RATE)])
def test_a_lossy_file_longer_than_its_encoders_look_ahead_keeps_its_length(tmp_path, name, rate):
    write_audio(tmp_path / f"a.{name}", noise(2, 100_003), rate, STEREO)
    assert read_audio(tmp_path / f"a.{name}")[0].shape == (2, 100_003)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *product(["opus"], ["3.0", "quad", "5.0", "5.1", "6.1", "7.1"]),
        *product(["m4a"], ["3.0", "5.0", "5.1", "7.1"]),
    ],
)
def test_a_lossy_file_has_each_speaker_in_its_place(tmp_path, name, layout):
    channels = LAYOUTS[layout].channels
    write_audio(tmp_path / f"a.{name}", tones(channels), RATE, LAYOUTS[layout])
    audio, _, found = read_audio(tmp_path / f"a.{name}")
    assert (found.name, tone_numbers(audio)) == (layout, list(range(channels)))


def test_default_wav_keeps_the_very_quiet_and_the_very_loud(tmp_path):
    audio = np.array([[1e-9, -2.4]], np.float32)
    write_audio(tmp_path / "a.wav", audio, RATE, MONO)
    np.testing.assert_array_equal(soundfile.read(tmp_path / "a.wav", dtype="float32")[0], audio[0])


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("a.wav", "pcm_s24le", "5.1"),
        ("a.flac", "flac", "5.1(side)"),
        ("a.opus", "libopus", "5.1"),
        ("a.m4a", "aac", "5.1"),
        ("a.ac3", "ac3", "5.1(side)"),
        ("a.mkv", "eac3", "5.1(side)"),
        ("a.mp3", "libmp3lame", "stereo"),
    ],
)
def test_each_speaker_lands_in_its_place(tmp_path, name, codec, layout):
    channels = LAYOUTS[layout].channels
    audio, _, found = read_audio(save(tmp_path / name, codec, (tones(channels), layout)))
    assert found.name == layout
    assert tone_numbers(audio) == list(range(channels))


def test_vorbis_order_becomes_wav_order(tmp_path):
    soundfile.write(tmp_path / "a.ogg", tones(6)[[0, 2, 1, 4, 5, 3]].T, RATE)
    assert tone_numbers(read_audio(tmp_path / "a.ogg")[0]) == list(range(6))


@pytest.mark.parametrize("samples", [1, 100, 5000, 5120, 100_000])
@pytest.mark.parametrize("sound", [noise, lambda *shape: np.resize(tones(1), shape)], ids=["noise", "tone"])
def test_vorbis_of_one_page_or_many_ends_where_libvorbis_ends_it(tmp_path, sound, samples):
    soundfile.write(path := tmp_path / "a.ogg", sound(1, samples).T, RATE)
    for source in every_way(path, path.read_bytes()):
        np.testing.assert_allclose(read(source)[0][0], soundfile.read(path)[0], atol=1e-5)


def test_an_empty_ogg_packet_is_no_damage(shared, tmp_path):
    data = (shared / "data/formats/nvorbis/issue6test.ogg").read_bytes()
    assert {read(source)[0].shape for source in every_way(tmp_path / "a.ogg", data)} == {(2, 548_160)}


def test_film_order_by_option_and_by_a_quicktime_label(tmp_path):
    stored = tones(6)[SURROUND.film_order]
    soundfile.write(tmp_path / "a.wav", stored.T, RATE)
    assert tone_numbers(read(tmp_path / "a.wav", film_order=True)[0]) == list(range(6))
    save(tmp_path / "a.mov", "pcm_f32le", (stored, "FL+FC+FR+BL+BR+LFE"))
    assert tone_numbers(read(tmp_path / "a.mov")[0]) == list(range(6))


def test_the_layout_can_be_overridden_but_not_the_channel_count(tmp_path):
    write_audio(tmp_path / "a.wav", noise(3, 10), RATE, layout_named("3.0"))
    audio, reader = read(tmp_path / "a.wav", layout=layout_named("2.1"))
    assert reader.layout.name == "2.1"
    np.testing.assert_array_equal(audio, noise(3, 10))
    with pytest.raises(ChannelCountError):
        read(tmp_path / "a.wav", layout=STEREO)


def test_7_1_is_downmixed_only_when_asked(tmp_path):
    source = noise(8, 100)
    path = save(tmp_path / "a.wav", "pcm_f32le", (source, "7.1"))
    np.testing.assert_array_equal(read(path)[0], source)
    audio, _ = read(path, downmix=SURROUND)
    np.testing.assert_allclose(audio, [*source[:4], *(source[4:6] + source[6:])], atol=1e-6)


@pytest.mark.parametrize("layout", ["7 channels", "8 channels", "7.1.4"])
def test_a_downmix_keeps_every_speaker(tmp_path, layout):
    channels = len(av.AudioLayout(layout).channels)
    path = save(tmp_path / "a.wav", "pcm_f32le", (np.eye(channels, dtype=np.float32), layout))
    audio, _ = read(path, downmix=SURROUND)
    np.testing.assert_array_equal(audio[:4, :4], np.eye(4))
    assert audio.any(axis=0).all()


def test_many_unnamed_channels_are_discrete(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(10, 9).T, RATE)
    assert read_audio(tmp_path / "a.wav")[2].name == "discrete 10"
    with pytest.raises(ValueError, match="no rule to mix discrete 10 to stereo"):
        read(tmp_path / "a.wav", downmix=STEREO)


def test_the_default_track_is_taken_and_named(tmp_path):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as film:
        tracks = [film.add_stream("flac", rate=RATE, layout=layout) for layout in ("stereo", "mono")]
        tracks[1].disposition = av.stream.Disposition.default.value
        for track, channels in zip(tracks, (2, 1), strict=True):
            frame = av.AudioFrame.from_ndarray(
                noise(1, channels * 99), "flt", track.codec_context.layout.name
            )
            frame.sample_rate, frame.pts = RATE, 0
            film.mux(track.encode(frame) + track.encode(None))
    reader = read(path)[1]
    assert reader.layout == MONO and "track 2 of 2" in reader.warnings[0]
    assert not read(path, track=1)[1].warnings


def test_a_track_can_be_chosen(tmp_path):
    path = save(tmp_path / "a.mkv", "flac", (tones(2), "stereo"), (tones(1), "mono"))
    assert [read(path, track=track)[1].layout for track in (1, 2)] == [STEREO, MONO]
    with pytest.raises(ValueError, match="no audio track 3: the file has 2"):
        read(path, track=3)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.flac", "flac"), ("a.opus", "libopus"), ("a.m4a", "aac"), ("a.mp3", "libmp3lame")]
)
def test_tags_of_the_recording_are_read_and_those_of_the_file_are_not(tmp_path, name, codec):
    tags = {"title": "夜の歌", "artist": "Zoë"}
    assert tags_of(save(tmp_path / name, codec, (tones(2), "stereo"), tags=tags)) == tags


def test_tags_in_the_windows_encoding(tmp_path):
    path = save(tmp_path / "a.wav", "pcm_s16le", (tones(1), "mono"), tags={"title": "Cafe"})
    path.write_bytes(path.read_bytes().replace(b"Cafe", b"Caf\xe9"))
    assert tags_of(path) == {"title": "Café"}


@pytest.mark.parametrize("shift", [0, 8])
def test_24_bits_in_four_bytes(tmp_path, shift):
    samples = np.array([-96, 23_052, 8_388_607, -8_360_672])
    data = (samples << shift).astype("<i4").tobytes()
    header = struct.pack(
        "<4sI8sIHHIIHH4sI", b"RIFF", 52, b"WAVEfmt ", 16, 1, 1, RATE, 4 * RATE, 4, 24, b"data", 16
    )
    (tmp_path / "a.wav").write_bytes(header + data)
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav")[0][0] * 2**23, samples)


@pytest.mark.parametrize("rf64", ["never", "always"])
def test_wav_that_was_written_to_a_pipe_reads_from_a_file_or_a_pipe(tmp_path, rf64):
    pipe = save(Pipe(), "pcm_f32le", (noise(2), "stereo"), format="wav", container_options={"rf64": rf64})
    for source in as_file_and_pipe(tmp_path / "a.wav", pipe.getvalue()):
        np.testing.assert_array_equal(read(source)[0], noise(2))


def wav_bytes(audio, stated=None):
    """With the header that it had after `stated` samples, if the recorder crashed."""
    whole, early = io.BytesIO(), io.BytesIO()
    soundfile.write(whole, audio.T, RATE, "PCM_16", format="WAV")
    soundfile.write(early, audio.T[:stated], RATE, "PCM_16", format="WAV")
    return early.getvalue()[:44] + whole.getvalue()[44:]


@pytest.mark.parametrize("stated", [0, 1, 5000, RATE - 10])
@pytest.mark.parametrize("pause", [0, 40_000])
def test_a_wav_that_states_too_little_is_read_whole(tmp_path, stated, pause):
    audio = noise(2)
    audio[:, stated:pause] = 0
    for source in every_way(tmp_path / "a.wav", wav_bytes(audio, stated)):
        found, reader = read(source)
        np.testing.assert_allclose(found, audio, atol=1e-4)
        assert len(reader.warnings) == bool(stated)


@pytest.mark.parametrize(
    "trailer",
    [b"id3 " + struct.pack("<I", 99_999) + b"\7" * 99_999, b"TAG".ljust(128), bytes(200_000), b"\n"],
    ids=["chunk", "tag", "padding", "scrap"],
)
def test_what_trails_a_wav_is_not_audio(tmp_path, trailer):
    for source in every_way(tmp_path / "a.wav", wav_bytes(noise(2)) + trailer):
        audio, reader = read(source)
        assert audio.shape == (2, RATE) and not reader.warnings


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "W64"])
@pytest.mark.parametrize(("channels", "stated"), [(2, 2), (2, 8), (3, 2), (3, 8)])
def test_a_wrong_frame_size_is_refused_only_where_it_would_scramble(tmp_path, kind, channels, stated):
    soundfile.write(file := io.BytesIO(), noise(channels).T, RATE, "PCM_16", format=kind)
    right, wrong = (struct.pack("<HH", size, 16) for size in (2 * channels, stated))
    for source in every_way(tmp_path / "a", file.getvalue().replace(right, wrong, 1)):
        if channels == 2 or (kind, stated) == ("W64", 2):  # FFmpeg mends the latter.
            np.testing.assert_allclose(read(source)[0], noise(channels), atol=1e-4)
        else:
            with pytest.raises(ValueError, match="inconsistent"):
                read(source, recover=True)


def test_a_crash_in_the_middle_of_a_frame_costs_only_that_frame(tmp_path):
    for source in every_way(tmp_path / "a.wav", wav_bytes(noise(3), 0)[:-1]):
        np.testing.assert_allclose(read(source)[0], noise(3)[:, :-1], atol=1e-4)


def test_joined_matroska_files_are_read_end_to_end(tmp_path):
    data = save(tmp_path / "a.mka", "flac", (noise(1), "mono")).read_bytes()
    assert {read(source)[0].shape for source in every_way(tmp_path / "a.mka", 2 * data)} == {(1, 2 * RATE)}


CODECS = {"wav": "pcm_s16le", "w64": "pcm_s16le", "avi": "pcm_s16le", "aiff": "pcm_s16be", "caf": "pcm_s16be"}
CODECS |= {"m4a": "aac", "flv": "aac", "wma": "pcm_s16le", "wv": "wavpack", "tta": "tta"}


@pytest.mark.parametrize(("suffix", "codec"), CODECS.items())
def test_one_file_is_read_in_every_way_and_two_joined_are_refused(tmp_path, suffix, codec):
    options = {"movflags": "faststart"} if suffix == "m4a" else {}
    path = save(tmp_path / f"a.{suffix}", codec, (noise(1), "mono"), container_options=options)
    data = path.read_bytes()
    for source in every_way(path, data):
        audio, reader = read(source)
        assert audio.shape[1] == pytest.approx(RATE, abs=2048) and not reader.warnings
    for source in every_way(path, 2 * data):
        with pytest.raises(ValueError, match=r"second recording|more than its header"):
            read(source)
    assert read(path, recover=True)[0].shape[1] >= audio.shape[1]


@pytest.mark.parametrize(("name", "video"), [("a.flv", "flv"), ("a.wmv", "wmv2"), ("a.avi", "mpeg4")])
def test_slides_that_outlast_their_sound_are_no_cut(tmp_path, name, video):
    with av.open(str(tmp_path / name), "w") as film:
        slides = film.add_stream(video, rate=1, width=32, height=32)
        sound = film.add_stream("libmp3lame", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(noise(1), "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        film.mux(sound.encode(frame) + sound.encode(None))
        for slide in [*(av.VideoFrame(32, 32, "yuv420p") for _ in range(4)), None]:
            film.mux(slides.encode(slide))
    assert read(tmp_path / name)[0].shape[1] == pytest.approx(RATE, abs=0.1 * RATE)


@pytest.mark.parametrize("name", ["AIFF", "W64"])
def test_other_files_that_state_too_little_are_refused(tmp_path, name):
    soundfile.write(file := io.BytesIO(), noise(1).T, RATE, format=name)
    for source in every_way(tmp_path / "a", file.getvalue() + wav_bytes(noise(1))[44:]):
        with pytest.raises(ValueError, match="more than its header states"):
            read(source)


def test_the_pauses_of_an_amr_recording_keep_their_length(tmp_path):
    speech, comfort_noise, no_data = b"\x3c" + bytes(range(31)), b"\x44" + bytes(5), b"\x7c"
    data = b"#!AMR\n" + 2 * (10 * speech + comfort_noise + 14 * no_data)
    for source in every_way(tmp_path / "a.amr", data):
        assert read(source)[0].shape == (1, 8000)


def ogg_links(tmp_path, *layouts):
    """Vorbis at two qualities, which have different codebooks, and then Opus."""
    paths = [tmp_path / "1.ogg", tmp_path / "2.ogg", tmp_path / "3.opus"]
    first, second, third = (noise(LAYOUTS[layout].channels) for layout in layouts)
    soundfile.write(paths[0], first.T, RATE, compression_level=0.9)
    soundfile.write(paths[1], second.T, RATE, compression_level=0.1)
    save(paths[2], "libopus", (third, layouts[2]))
    return paths, b"".join(path.read_bytes() for path in paths)


def test_a_chained_ogg_is_its_links_end_to_end(tmp_path):
    links, chain = ogg_links(tmp_path, "stereo", "stereo", "stereo")
    expected = np.concatenate([read(path)[0] for path in links], axis=1)
    assert expected.shape == (2, 3 * RATE)
    for source in as_file_and_pipe(tmp_path / "chain.ogg", chain):
        np.testing.assert_array_equal(read(source)[0], expected)


def test_a_chained_ogg_that_changes_its_channels_says_so(tmp_path):
    _, chain = ogg_links(tmp_path, "stereo", "stereo", "mono")
    for source in as_file_and_pipe(tmp_path / "chain.ogg", chain):
        with pytest.raises(ValueError, match=r"changes at 2\.00 s to mono"):
            read(source)


def test_the_links_before_and_after_damage_are_recovered(tmp_path):
    first, second, third = (path.read_bytes() for path in ogg_links(tmp_path, "mono", "mono", "mono")[0])
    (tmp_path / "chain.ogg").write_bytes(first + b"Ogg, or so" + second + third[:60])
    with pytest.raises(ValueError, match="cut off"):
        read(tmp_path / "chain.ogg")
    assert read(tmp_path / "chain.ogg", recover=True)[0].shape == (1, 2 * RATE)


def test_a_flipped_bit_in_any_ogg_page_is_located_and_an_appended_tag_is_no_fault(tmp_path):
    path = save(tmp_path / "a.opus", "libopus", (noise(1, 3 * RATE), "mono"))
    data = path.read_bytes()
    pages = [found.start() for found in re.finditer(b"OggS", data)]
    for page, offset in product(pages[1:], (0, 40)):
        flipped = data[: page + offset] + bytes([data[page + offset] ^ 1]) + data[page + offset + 1 :]
        for source in every_way(path, flipped):
            with pytest.raises(ValueError, match=f"page at byte {page}$"):
                read(source)
    path.write_bytes(data + b"TAG".ljust(128))
    assert read(path)[0].shape == (1, 3 * RATE)


def test_m4a_has_its_own_length_and_is_refused_on_a_pipe_by_cause(tmp_path):
    path = save(tmp_path / "a.m4a", "aac", (noise(2, 5 * RATE), "stereo"))
    file, pipe = as_file_and_pipe(path, path.read_bytes())
    assert read(file)[0].shape == (2, 5 * RATE)
    with pytest.raises(ValueError, match="cannot come through a pipe"):
        read(pipe)


@pytest.mark.parametrize(("name", "codec"), [("au", "pcm_s16be"), ("caf", "pcm_s16be"), ("avi", "pcm_s16le")])
def test_an_unknown_size_is_no_cut(tmp_path, name, codec):
    (tmp_path / "a").write_bytes(save(Pipe(), codec, (noise(1), "mono"), format=name).getvalue())
    assert read(tmp_path / "a")[0].shape == (1, RATE)


def with_gaps(path, codec, starts):
    """Just over a second of noise from each of these times."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=RATE, layout="mono")
        size = 1024 if codec == "aac" else 1152
        for start, offset in product(starts, range(0, RATE, size)):
            frame = av.AudioFrame.from_ndarray(noise(1, size), "flt", "mono")
            frame.sample_rate, frame.pts = RATE, round(start * RATE) + offset
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "pcm_s16le"), ("a.mp4", "aac"), ("a.ts", "mp2")])
def test_audio_after_a_gap_keeps_its_time(tmp_path, name, codec):
    (audio,), reader = read(with_gaps(tmp_path / name, codec, [0, 1.5, 4]))
    assert len(audio) == pytest.approx(5 * RATE, abs=0.05 * RATE)
    assert [audio[round(time * RATE) :][:99].any() for time in (1.3, 2, 3.5, 4.5)] == [False, True] * 2
    assert "gaps" in reader.warnings[0]


def test_short_gaps_are_closed_and_do_not_add_up_to_a_cut(tmp_path):
    audio, reader = read(with_gaps(tmp_path / "a.mp4", "ac3", [1.05 * n for n in range(9)]))
    assert audio.shape[1] < 9.15 * RATE and not reader.warnings


def test_a_small_file_cannot_claim_hours(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"gap of 7199 s at 1\.01 s"):
        read(path := with_gaps(tmp_path / "a.mkv", "pcm_s16le", [0, 7200]))
    assert read(path, recover=True)[0].shape[1] < 2.1 * RATE
    monkeypatch.setattr("vcnac.audio.gaps.ALLOWANCE_SECONDS", 3)
    with pytest.raises(ValueError, match=r"gap of 3 s at 5\.01 s"):
        read(with_gaps(path, "pcm_s16le", [0, 4, 8]))


def test_a_new_clock_in_a_transport_stream_is_no_gap(tmp_path):
    data = with_gaps(tmp_path / "a.ts", "mp2", [0, 60, 62]).read_bytes()
    (tmp_path / "a.ts").write_bytes(2 * data)
    assert read(tmp_path / "a.ts")[0].shape[1] == pytest.approx(8 * RATE, abs=0.1 * RATE)


def test_joined_mp3_files_are_read_end_to_end(tmp_path):
    path = save(tmp_path / "a.mp3", "libmp3lame", (noise(2), "stereo"), tags={"comment": "long " * 4000})
    data = path.read_bytes()
    joined = data + b"TAG".ljust(128) + data
    file, pipe = as_file_and_pipe(tmp_path / "joined.mp3", joined)
    for source in (file, io.BufferedReader(io.BytesIO(joined))):
        np.testing.assert_array_equal(read(source)[0], np.tile(read(path)[0], 2))
    assert read(pipe)[0].shape[1] == pytest.approx(2 * RATE, abs=0.1 * RATE)


@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
def test_an_mp3_must_hold_what_its_header_states_whatever_follows(tmp_path, mode):
    path, audio = tmp_path / "a.mp3", noise(1, 2 * RATE) * np.linspace(1, 0, 2 * RATE) ** 4
    soundfile.write(path, audio.T, RATE, bitrate_mode=mode, compression_level=0.5)
    data = path.read_bytes()
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    for trailer in (b"", b"TAG".ljust(128), b"APETAGEX".ljust(50_000, b"\1")):
        path.write_bytes(data + trailer)
        found, reader = read(path)
        assert 0 <= found.shape[1] - 2 * RATE < 2304 and not reader.warnings
    ends = data[: starts[-1]], data[: starts[-3] + 20], data[: starts[40]] + b"TAG".ljust(128)
    for edited in (*ends, data[: starts[0]] + data[starts[40] :]):
        path.write_bytes(edited)
        assert "edited or cut off" in read(path)[1].warnings[0]
    for cut in (starts[40] + 20, starts[40] - 1):
        path.write_bytes(data[:cut])
        with pytest.raises(ValueError, match="cut off"):
            read(path)


@pytest.mark.parametrize("file_type", [io.BytesIO, Pipe])
def test_joined_au_files_are_read_end_to_end(tmp_path, file_type):
    data = save(file_type(), "pcm_s16be", (noise(2), "stereo"), format="au").getvalue()
    for source in every_way(tmp_path / "a.au", 2 * data):
        found, reader = read(source)
        np.testing.assert_allclose(found, np.tile(noise(2), 2), atol=1e-4)
        assert not reader.warnings


@pytest.mark.parametrize("name", ["wav", "flac"])
@pytest.mark.parametrize("room", [0, 5000])
def test_a_full_disk_is_one_error_and_prints_nothing(capfd, name, room):
    class Disk(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "No space left")
            return super().write(data)

    file = io.BufferedWriter(Disk())
    with (
        pytest.raises(OSError, match="No space"),
        AudioWriter(file, RATE, MONO, FileFormat.named(name)) as out,
    ):
        out.write(noise(1))
    room = 10**9
    assert capfd.readouterr().err == ""


def test_cover_art_is_passed_over(tmp_path):
    path = save(
        tmp_path / "a.mp3", "libmp3lame", (tones(2), "stereo"), container_options={"id3v2_version": "0"}
    )
    plain = read(path)[0]
    frames = {b"TIT2": b"\0Song", b"APIC": b"\0image/jpeg\0\3\0\xff\xd8" + b"\xff\xfb\x90\0" * 9}
    tag = b"".join(name + struct.pack(">IH", len(body), 0) + body for name, body in frames.items())
    path.write_bytes(b"ID3\3\0\0" + struct.pack(">I", len(tag)) + tag + path.read_bytes())
    audio = read(path)[0]
    assert (audio.shape, tags_of(path)) == ((2, RATE), {"title": "Song"})
    np.testing.assert_array_equal(audio, plain)


@pytest.mark.parametrize("depth", ["16", "float"])
def test_live_wav_gives_audio_within_a_second(depth):
    recording = Pipe()
    with AudioWriter(recording, RATE, STEREO, FileFormat("wav", depth)) as writer:
        writer.write(noise(2, 10 * RATE))
    pipe = Pipe(recording.getvalue())
    with AudioReader(io.BufferedReader(pipe)) as reader:
        next(reader.blocks(0.4))
        assert pipe.tell() < len(recording.getvalue()) / 10


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wav", "pcm_s16le"),
        ("a.aiff", "pcm_s16be"),
        ("a.flac", "flac"),
        ("a.opus", "libopus"),
        ("a.mka", "flac"),
        ("a.w64", "pcm_s16le"),
        ("a.caf", "pcm_s16be"),
        ("a.au", "pcm_s16be"),
        ("a.avi", "pcm_s16le"),
        ("a.mp3", "libmp3lame"),
        ("a.flv", "aac"),
        ("a.wma", "pcm_s16le"),
        ("a.wv", "wavpack"),
    ],
)
def test_a_cut_file_is_refused_and_can_be_recovered(tmp_path, name, codec):
    path = save(tmp_path / name, codec, (noise(1, 3 * RATE), "mono"))
    assert read(path)[0].shape[1] == pytest.approx(3 * RATE, abs=2048 * (name == "a.flv"))
    file, pipe, opened = every_way(path, path.read_bytes()[: path.stat().st_size * 2 // 3])
    for source in (file, opened) if name == "a.mp3" else (file, opened, pipe):
        with pytest.raises(ValueError, match="cut off"):
            read(source)
    audio, reader = read(path, recover=True)
    assert 0.9 * RATE < audio.shape[1] < 2.1 * RATE
    assert "cut off" in reader.warnings[0]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_text("words\n" * 99), "not an audio file"),
        (lambda path: soundfile.write(path, np.zeros(0), RATE), "no samples"),
        (lambda path: soundfile.write(path, np.zeros(9), RATE, endian="BIG"), "RIFX"),
        (lambda path: soundfile.write(path, [0, np.nan], RATE, "FLOAT"), "NaN"),
        (lambda path: soundfile.write(path, [0, np.inf], RATE, "FLOAT"), "infinite"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, write, cause):
    write(tmp_path / "a.wav")
    with pytest.raises(ValueError, match=rf"a\.wav: .*{cause}"):
        read_audio(tmp_path / "a.wav")


def test_a_name_with_a_colon_is_still_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio("take:1.wav", noise(1, 7), RATE, MONO)
    assert read_audio("take:1.wav")[0].shape == (1, 7)


def test_find_audio_looks_deep_and_skips_what_is_not_audio(tmp_path):
    (tmp_path / "sub.wav").mkdir()
    for name in ("b.WAV", "._b.WAV", "cover.jpg", "sub.wav/a.flac"):
        (tmp_path / name).touch()
    assert find_audio(tmp_path) == [tmp_path / "b.WAV", tmp_path / "sub.wav/a.flac"]


def test_audio_under_any_name_is_found_and_other_files_are_not(tmp_path):
    soundfile.write(tmp_path / "call.nist", noise(1).T, RATE, format="NIST")
    (tmp_path / "take").write_bytes(wav_bytes(noise(1)))
    (tmp_path / "model.bin").write_bytes(np.random.default_rng(0).bytes(99_999))
    (tmp_path / "notes.md").write_text("words\n" * 99)
    (tmp_path / "list.ffconcat").write_text("ffconcat version 1.0\nfile take\n")
    assert find_audio(tmp_path) == [tmp_path / "call.nist", tmp_path / "take"]


def test_stems_are_known_by_name_and_must_match(tmp_path):
    paths = stem_paths(tmp_path / "mix.wav")
    paths[4] = tmp_path / "mix_SL.flac"
    for path, channel in zip(paths, tones(6), strict=True):
        write_audio(path, channel[None], RATE, MONO)
    with StemReader(tmp_path) as reader:
        assert tone_numbers(next(reader.blocks())) == list(range(6))

    write_audio(paths[2], noise(1, RATE // 2), RATE, MONO)
    with StemReader(tmp_path) as reader, pytest.raises(ValueError, match=r"mix\.C\.wav ends first"):
        list(reader.blocks(0.25))
    write_audio(paths[2], noise(1), 44_100, MONO)
    with pytest.raises(ValueError, match="sample rate"):
        StemReader(tmp_path)
    paths[3].unlink()
    with pytest.raises(ValueError, match="LFE"):
        StemReader(tmp_path)


REFUSED = {
    "*rifx*": "RIFX",
    "*-be[-.]*": "RIFX",
    "*early-eof*": "cut off",
    "*incomplete-chunk*": "cut off",
    "*5S-[345]?bit.wav": "bit depth",
}


def test_other_peoples_files_read_as_libsndfile_reads_them_or_are_refused_by_cause(shared: Path):
    paths = find_audio(shared / "data/formats")
    assert len(paths) > 80
    for path in paths:
        if causes := [cause for pattern, cause in REFUSED.items() if path.match(pattern)]:
            with pytest.raises(ValueError, match=causes[0]):
                read_audio(path)
            continue
        audio, rate, _ = read_audio(path)
        if path.match("*12-bit*") or path.match("*5S-64bit*"):  # Beyond libsndfile.
            continue
        expected, expected_rate = soundfile.read(path, always_2d=True)
        assert (audio.shape, rate) == (expected.T.shape, expected_rate), path
        # It leaves 5.1 Vorbis in Vorbis order, and misreads 24 bits that lie low in four bytes.
        if not (path.match("5.1*.ogg") or path.match("*24bit-4byte*")):
            assert np.abs(audio - expected.T).max() < 1e-3, path


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_reading_leaves_no_threads_to_hang_a_forked_loader(tmp_path):
    soundfile.write(tmp_path / "tone.flac", np.full(4800, 0.1), 48_000)
    gc.collect()
    before = set(Path("/proc/self/task").iterdir())
    read_audio(tmp_path / "tone.flac")
    assert set(Path("/proc/self/task").iterdir()) <= before
