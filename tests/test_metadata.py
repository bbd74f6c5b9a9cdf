import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from commands import exit_status
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from wavinfo import WavInfoReader

from vcnac import container
from vcnac.audio import AudioReader, FileFormat, read_audio
from vcnac.files import DecodeOptions, decode_file, encode_file
from vcnac.layouts import MONO
from vcnac.metadata.contents import Chapter, Loop, Metadata
from vcnac.metadata.pictures import flac_block
from vcnac.metadata.reading import read_metadata
from vcnac.metadata.writing import TaggedWriter

RATE = 48_000
FORMATS = ["wav", "flac", "mp3", "opus", "ogg", "m4a"]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def picture(role=3, description=""):
    png = av.CodecContext.create("png", "w")
    png.width, png.height, png.pix_fmt = 48, 40, "rgb24"
    pixels = np.random.default_rng(role).integers(0, 256, (40, 48, 3), np.uint8)
    facts = {"type": "image/png", "width": 48, "height": 40}
    facts |= {"role": role, "description": description} if description else {}
    return container.Picture(bytes(png.encode(av.VideoFrame.from_ndarray(pixels))[0]), facts)


EPISODE = Metadata(
    {"title": "夜", "comment": "A note", "lyrics": "La, la\nlà", "language": "fra"},
    [picture()],
    [Chapter(0, 14_400, "Début"), Chapter(14_400, 33_600, "Middle"), Chapter(33_600, RATE, "End")],
)
TAKE = Metadata(
    {"comment": "scene 1", "encoded_by": "Recorder", "date": "2020-01-02", "creation_time": "10:11:12"},
    chapters=[Chapter(4800, None, "Clap é"), Chapter(9600, 19_200, "Line")],
    loops=[Loop(12_000, 24_000), Loop(3, 40_002, 1, 2)],
    root_note=57.25,
    time_reference=3600 * RATE,
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(file, name, metadata):
    with TaggedWriter(file, RATE, MONO, FileFormat.named(name), metadata, RATE) as writer:
        writer.write(0.1 * np.sin(np.arange(RATE)[None] / 20))
    return writer.warnings


def saved(path, metadata):
    with path.open("wb") as file:
        write(file, path.suffix, metadata)
    return path


def found(source):
    with AudioReader(source) as reader:
        metadata = read_metadata(reader)
        assert sum(block.shape[1] for block in reader.blocks()) and not reader.warnings
    return metadata


def starts(metadata):
    return [(chapter.start, chapter.title) for chapter in metadata.chapters]


@pytest.mark.parametrize("name", FORMATS)
def test_chapters_cover_lyrics_and_language_come_back_in_every_format(codec, tmp_path, name):
    encode_file(codec, saved(tmp_path / f"a.{name}", EPISODE), "a.vcn")
    assert not decode_file(codec, "a.vcn", f"b.{name}").warnings
    back = found(path := tmp_path / f"b.{name}")
    assert (back.tags, back.pictures, starts(back)) == (EPISODE.tags, EPISODE.pictures, starts(EPISODE))
    assert read_audio(path)[0].shape == (1, RATE)


@pytest.mark.parametrize("name", ["flac", "mp3", "opus"])
def test_they_come_through_pipes(name):
    pipe = Pipe()
    assert not write(pipe, name, EPISODE)
    back = found(io.BufferedReader(Pipe(pipe.getvalue())))
    assert (back.pictures, starts(back)) == (EPISODE.pictures, starts(EPISODE))


@pytest.mark.parametrize("name", ["wav", "flac", "mp3"])
def test_each_picture_keeps_its_role_and_description(tmp_path, name):
    pictures = [picture(4, "Dos"), picture(), picture(8, "The band")]
    assert found(saved(tmp_path / f"a.{name}", Metadata(pictures=pictures))).pictures == pictures


def test_an_opus_picture_states_no_size_without_a_depth():  # Or opusinfo calls it invalid.
    data = picture().data
    assert flac_block(picture()).endswith(bytes(16) + len(data).to_bytes(4) + data)


def test_mp3_lyrics_are_where_players_look(tmp_path):
    data = saved(tmp_path / "a.mp3", EPISODE).read_bytes()
    assert b"USLT" in data and b"TXXX" not in data


@pytest.mark.parametrize("tags", [{"comment": "Short", "description": "Long"}, {"description": "Long"}])
def test_a_wav_keeps_a_description_apart_from_the_comment(tmp_path, tags):
    assert found(saved(tmp_path / "a.wav", Metadata(tags))).tags == tags


def test_a_vorbis_comment_is_not_lost_to_a_description(tmp_path):
    path = saved(tmp_path / "a.flac", Metadata({"XOMMENT": "Short", "comment": "Long"}))
    path.write_bytes(path.read_bytes().replace(b"XOMMENT", b"COMMENT"))  # FFmpeg writes only DESCRIPTION.
    assert sorted(found(path).tags["comment"].split(";")) == ["Long", "Short"]


def id3_comment(description, text):
    body = b"\3eng" + description + b"\0" + text
    return b"COMM" + len(body).to_bytes(4) + bytes(2) + body


def test_a_comment_in_a_language_is_the_comment_and_the_sources_padding_is_left_out(tmp_path):
    frames = id3_comment(b"", b"A note") + id3_comment(b"iTunSMPB", b" 00000000 00000210")
    path = saved(tmp_path / "a.mp3", Metadata())
    path.write_bytes(b"ID3\4\0\0" + len(frames).to_bytes(4) + frames + path.read_bytes())
    assert found(path).tags == {"comment": "A note"}


def test_id3s_own_frames_stay_frames(tmp_path):
    path = saved(tmp_path / "a.mp3", Metadata(tags := {"tbpm": "120", "tsrc": "USABC1234567"}))
    assert b"TXXX" not in path.read_bytes() and found(path).tags == tags


def test_the_tags_of_a_matroska_track_are_kept_but_not_its_statistics(tmp_path):
    with av.open(tmp_path / "a.webm", "w") as file:
        file.metadata["album"], stream = "Ours", file.add_stream("libopus", RATE, layout="mono")
        stream.metadata.update(artist="Someone", album="Theirs", BPS="64000", _STATISTICS_TAGS="BPS")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.int16), "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        file.mux(stream.encode(frame) + stream.encode(None))
    assert found(tmp_path / "a.webm").tags == {"artist": "Someone", "album": "Ours"}


def test_loudness_tags_last_only_while_they_are_true(codec, tmp_path):
    gain = {"replaygain_track_gain": "-7 dB"}
    source = saved(tmp_path / "a.flac", Metadata(gain | {"replaygain_track_peak": "0.1"}))
    encode_file(codec, source, "a.vcn")
    for layout, kept in (("mono", gain), ("stereo", {})):
        decode_file(codec, "a.vcn", "b.flac", DecodeOptions(layout=layout))
        assert found(tmp_path / "b.flac").tags == kept


def test_a_broadcast_wav_comes_back_whole(codec, tmp_path):
    with saved(tmp_path / "a.wav", TAKE).open("rb") as opened:
        encode_file(codec, opened, "a.vcn")
    assert not decode_file(codec, "a.vcn", "b.wav").warnings
    assert found(tmp_path / "b.wav") == TAKE
    wav = WavInfoReader("b.wav")
    assert (wav.bext.description, wav.bext.originator_time) == ("scene 1", "10:11:12")
    assert (wav.smpl.midi_note, wav.smpl.sample_loops[0].end) == (57, 23_999)
    assert soundfile.info("b.wav").frames == RATE
    data = (tmp_path / "b.wav").read_bytes()
    assert struct.unpack_from("<I", data, 4) == (len(data) - 8,)


def test_a_piped_wav_says_that_its_loops_come_too_late(codec, tmp_path):
    pipe = io.BufferedReader(Pipe(saved(tmp_path / "a.wav", TAKE).read_bytes()))
    assert "name the file" in encode_file(codec, pipe, "a.vcn").warnings[0]


def test_positions_follow_an_excerpt_and_a_new_rate(codec, tmp_path):
    encode_file(codec, saved(tmp_path / "a.wav", TAKE), "a.vcn")
    decode_file(codec, "a.vcn", "b.wav", DecodeOptions(sample_rate=16_000, start=0.25, duration=0.5))
    back = found(tmp_path / "b.wav")
    assert (back.chapters, back.loops) == ([Chapter(0, 2400, "Line")], [Loop(0, 4000)])
    assert back.time_reference == 3600.25 * 16_000
    decode_file(codec, "a.vcn", "b.flac", DecodeOptions(sample_rate=44_100))
    back = found(tmp_path / "b.flac")
    assert (back.loops, back.time_reference) == ([Loop(11_025, 22_050)], 3600 * 44_100)


@pytest.mark.parametrize("name", FORMATS)
def test_an_excerpt_starts_in_the_chapter_that_is_under_way(tmp_path, name):
    whole = found(saved(tmp_path / f"a.{name}", EPISODE))
    assert starts(whole.excerpt(24_000)) == [(0, "Middle"), (9600, "End")]
    assert starts(whole.excerpt(40_000)) == [(0, "End")]


def test_ffmpeg_finds_every_title_in_a_wav(tmp_path):
    with av.open(saved(tmp_path / "a.wav", EPISODE)) as wav:
        assert [each["metadata"].get("title") for each in wav.chapters()] == ["Début", "Middle", "End"]


@settings(max_examples=50, derandomize=True)
@given(
    st.lists(st.integers(0, 60), min_size=2, max_size=6, unique=True), st.integers(0, 60), st.integers(1, 60)
)
def test_each_sample_of_an_excerpt_stays_in_its_chapter(edges, start, length):
    edges.sort()
    whole = Metadata(chapters=[Chapter(a, b, str(a)) for a, b in zip(edges, edges[1:], strict=False)])  # noqa: RUF007

    def titles(metadata, sample):
        return [each.title for each in metadata.chapters if each.start <= sample < each.end]

    part = whole.excerpt(start, length)
    assert all(titles(part, sample) == titles(whole, start + sample) for sample in range(length))
    assert all(0 <= each.start < each.end <= length for each in part.chapters)


def test_another_programs_loop_and_timecode(codec, shared, tmp_path):
    encode_file(codec, shared / "data/cases/loop.wav", "a.vcn")
    decode_file(codec, "a.vcn", "a.wav")
    before, after = WavInfoReader(shared / "data/cases/loop.wav"), WavInfoReader("a.wav")
    assert after.bext.time_reference == before.bext.time_reference == 172_800_000
    assert after.smpl.sample_loops[0][1:] == before.smpl.sample_loops[0][1:]
    assert list(after.cues.each_cue()) == list(before.cues.each_cue())


@pytest.mark.parametrize(
    ("name", "file", "lost"),
    [
        ("m4a", io.BytesIO, "m4a has no place for its loops, root note, timecode, tags 'encoded_by', 'isrc'"),
        ("opus", io.BytesIO, "opus has no place for its further pictures, further loops, root note"),
        ("wav", Pipe, "a piped WAV has no place for its pictures, chapters, loops, root note, tags 'isrc'"),
    ],
)
def test_what_has_no_place_is_named(name, file, lost):
    metadata = replace(TAKE, tags=TAKE.tags | {"isrc": "X"}, pictures=[picture(), picture(4, "Back")])
    assert write(file(), name, metadata) == [lost]


@pytest.mark.parametrize(
    ("name", "tag", "text"),
    [
        ("wav", "comment", "cut\0short"),
        ("flac", "a=b", "c"),
        ("mp3", "genre", "17"),
        ("m4a", "track", "side A"),
        ("m4a", "compilation", "yes"),
    ],
)
def test_a_tag_that_the_format_alters_is_named(codec, tmp_path, name, tag, text):
    header = container.Header(codec.model_id, MONO, RATE, 1, {"title": "A", "disc": "01/02", tag: text})
    with (tmp_path / "a.vcn").open("wb") as file:
        writer = container.Writer(file, header)
        writer.write(np.zeros((1, 1), int))
        writer.finish(1920)
    assert decode_file(codec, "a.vcn", f"b.{name}").warnings == [f"{name} alters or drops its tags {tag!r}"]


def test_a_guessed_encoding_is_named(codec, tmp_path):
    path = saved(tmp_path / "a.wav", Metadata({"title": "Cafe"}))
    path.write_bytes(path.read_bytes().replace(b"Cafe", b"Caf\xe9"))
    assert "Windows-1252" in encode_file(codec, path, "a.vcn").warnings[0]


@pytest.mark.parametrize("name", ["mp3", "m4a", "flac"])
def test_cue_points_become_chapters(tmp_path, name):
    cues = Metadata(chapters=[Chapter(4800, None, "One"), Chapter(28_800, None, "Two")])
    assert starts(found(saved(tmp_path / f"a.{name}", cues)))[-2:] == starts(cues)


def film(path):
    """Two tracks, of which the second starts 0.5 s after the picture."""
    with av.open(str(path), "w") as output:
        video = output.add_stream("mpeg4", rate=5, width=32, height=32)
        tracks = [output.add_stream("flac", rate=RATE, layout="mono") for _ in range(2)]
        tracks[0].metadata["language"], tracks[1].metadata["language"] = "eng", "deu"
        tracks[1].metadata["title"] = "Commentary"
        chapter = {
            "id": 1,
            "start": 6,
            "end": 9,
            "time_base": Fraction(1, 10),
            "metadata": {"title": "Scene"},
        }
        output.set_chapters([chapter])
        for frame in [*(av.VideoFrame(32, 32, "yuv420p") for _ in range(5)), None]:
            output.mux(video.encode(frame))
        for track, start in zip(tracks, (0, RATE // 2), strict=True):
            frame = av.AudioFrame.from_ndarray(np.full((1, RATE - start), 0.1, np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = RATE, start
            output.mux(track.encode(frame) + track.encode(None))


def test_each_track_of_a_film_keeps_its_language_and_its_place_in_time(tmp_path):
    film(tmp_path / "film.mkv")
    assert exit_status("encode", "film.mkv", "--track", "all") == 0
    for name in ("wav", "flac"):
        assert exit_status("decode", "film.track1.vcn", "film.track2.vcn", "--format", name) == 0
    first, second, flac = (found(tmp_path / f"film.track{end}") for end in ("1.wav", "2.wav", "2.flac"))
    assert (first.tags["language"], second.tags["language"]) == ("eng", "deu")
    assert (first.time_reference, second.time_reference, flac.start_offset) == (None, 24_000, 24_000)
    assert (starts(first), starts(second)) == ([(28_800, "Scene")], [(4800, "Scene")])
    assert second.tags["track_title"] == "Commentary"
    assert exit_status("decode", "film.track1.vcn", "film.track2.vcn", "--start", 0.25, "-o", "cut") == 0
    assert [found(tmp_path / f"cut/film.track{n}.wav").time_reference for n in (1, 2)] == [12_000, 36_000]


def test_the_closing_line_gives_the_pictures_cost_and_no_tags_drops_everything(tmp_path, capsys):
    saved(tmp_path / "a.mp3", EPISODE)
    exit_status("encode", "a.mp3")
    assert f"({8 * len(picture().data) / 1000:.2f} of it for pictures" in capsys.readouterr().err
    exit_status("info", "a.vcn")
    assert "chapter      0.300 to 0.700 s: Middle" in capsys.readouterr().out
    exit_status("encode", "a.mp3", "--no-tags", "--force")
    assert "pictures" not in capsys.readouterr().err
    exit_status("decode", "a.vcn")
    assert found(tmp_path / "a.wav") == Metadata()


@pytest.mark.parametrize("name", FORMATS)
def test_nonsense_in_the_details_costs_only_a_warning(codec, name):
    junk = [container.Picture(b"x", {"type": 7}), container.Picture(b"", picture().facts)]
    header = container.Header(codec.model_id, MONO, RATE, 1, {}, {"chapters": [{"start": -1}]}, junk)
    writer = container.Writer(file := io.BytesIO(), header)
    writer.write(np.ones((1, 1), int))
    writer.finish(1920)
    assert len(decode_file(codec, io.BytesIO(file.getvalue()), f"a.{name}").warnings) == 2
