import io
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vcnac.container import DamagedFileError, Header, Picture, Reader, Writer, describe, recover, split_joined
from vcnac.container.records import block_bytes
from vcnac.dsp.rates import FRAME_RATE, PAD, bitrate_of, token_bits
from vcnac.layouts import LAYOUTS, STEREO, layout_named

HEADER_BYTES, END_BYTES = 45, 31
MODEL = "00112233445566778899aabbccddeeff"
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


class Pipe(io.BytesIO):
    """Cannot seek, and gives short reads."""

    def seekable(self):
        return False

    def seek(self, *arguments):
        raise io.UnsupportedOperation

    def read(self, count=-1):
        return super().read(min(count, 100))


def make(header, samples, piece=1000):
    sizes = 2 ** np.array(token_bits(header.codebooks))[:, None]
    frames, rng = header.frames_for(samples), np.random.default_rng(0)
    tokens = rng.integers(sizes, size=header.shape(frames))
    if header.varies:
        counts = rng.integers(header.codebooks + 1, size=(*tokens.shape[:-2], 1, frames)).repeat(3, -1)
        tokens[np.arange(header.codebooks)[:, None] >= counts[..., :frames]] = PAD
    file = Pipe()
    writer = Writer(file, header)
    for start in range(0, frames, piece):
        writer.write(tokens[..., start : start + piece])
    writer.finish(samples)
    return file.getvalue(), tokens


def load(data, file_type=io.BytesIO, first_frame=0):
    reader = Reader(file_type(data))
    nothing = np.zeros(reader.header.shape(0), np.int64)
    return np.concatenate([nothing, *reader.tokens(first_frame)], axis=-1), reader


def sealed(data, header=b""):
    return data + struct.pack("<I", zlib.crc32(header + data))


HEADER = Header(MODEL, STEREO, 8000, 26, {"title": "Étude"})
SAMPLES = 8000 * 4 + 2500
DATA, TOKENS = make(HEADER, SAMPLES)
START, BLOCK = DATA.index(b"\xb7B", HEADER_BYTES), block_bytes(HEADER, 25)


def block(number):
    return DATA[START + number * BLOCK : START + (number + 1) * BLOCK]


VARYING = replace(HEADER, layout=LAYOUTS["7.1"], codebooks=110, varies=True)


def test_the_bytes_are_those_of_the_specification():
    page = (Path(__file__).parents[1] / "docs/format.md").read_text()
    example = bytes.fromhex(" ".join(line[:48] for line in page.split("```")[-2].splitlines()))
    header = b"\x89VCN\2\1" + struct.pack("<HIBQ", 2, 8000, 0, 3) + bytes.fromhex(MODEL) + b"\x15\0\0\0"
    payload = bytes([0b1010_0000, 0b10_01_0000]) + int(
        f"{16383:014b}{1:012b}{2:014b}{4095:012b}{5:014b}000000", 2
    ).to_bytes(9)
    expected = (
        sealed(header)
        + sealed(b'tags\x09\0\0\0{"a":"b"}', header)
        + sealed(b"\xb7B" + struct.pack("<IH", 0, 3) + payload, header)
        + sealed(b"\xb7E" + struct.pack("<QQB8x", 641, 89, 0), header)
    )
    file, tokens = io.BytesIO(), [[16383, 2, 5], [1, 4095, PAD]]
    writer = Writer(file, Header(MODEL, STEREO, 8000, 2, {"a": "b"}, varies=True))
    writer.write(np.array(tokens))
    writer.finish(641)
    assert file.getvalue() == expected == example
    assert load(expected)[0].tolist() == tokens


@quick
@given(
    header=st.builds(
        Header,
        st.binary(min_size=16, max_size=16).map(bytes.hex),
        st.sampled_from([*LAYOUTS, "discrete 3", "ambisonic 2", "b-format 4", "FL+BC"]).map(layout_named),
        st.integers(1000, 768_000),
        st.integers(1, 80) | st.just(1024),
        st.dictionaries(st.text(), st.text(), max_size=3),
        st.dictionaries(st.text(), st.lists(st.integers() | st.text(), max_size=2), max_size=2),
        st.lists(
            st.builds(Picture, st.binary(), st.dictionaries(st.text(), st.text(), max_size=1)), max_size=2
        ),
        varies=st.booleans(),
    ),
    seconds=st.floats(0, 25) | st.integers(0, 4),
    piece=st.integers(1, 99),
    first_frame=st.just(0) | st.integers(0, 700),
    file_type=st.sampled_from([io.BytesIO, Pipe]),
)
def test_any_file_reads_back_from_any_frame(header, seconds, piece, first_frame, file_type):
    samples = round(seconds * header.sample_rate)
    data, tokens = make(header, samples, piece)
    restored, reader = load(data, file_type, first_frame)
    assert (reader.header, reader.samples) == (header, samples)
    np.testing.assert_array_equal(restored, tokens[..., first_frame:])


def test_overhead_is_under_two_percent_for_a_minute():
    for codebooks in [*range(5, 81), 427, 1024]:
        data, _ = make(Header(MODEL, STEREO, 48_000, codebooks), 60 * 48_000)
        assert describe(io.BytesIO(data))["file_bitrate"] == pytest.approx(8 * len(data) / 60_000)
        assert 8 * len(data) / 60_000 <= 1.02 * bitrate_of(codebooks), codebooks


def test_seeking_reads_no_earlier_block():
    tokens, _ = load(DATA.replace(block(2), bytes(BLOCK)), first_frame=80)
    np.testing.assert_array_equal(tokens, TOKENS[:, 80:])


def test_a_varying_file_is_sought_in_without_reading_it_all():
    class Counting(io.BytesIO):
        total = 0

        def read(self, count=-1):
            Counting.total += len(data := super().read(count))
            return data

    data, tokens = make(VARYING, 8000 * 600)
    for frame in (0, 24, 25, 7777, 14_999):
        Counting.total = 0
        first = next(Reader(Counting(data)).tokens(frame))
        np.testing.assert_array_equal(first, tokens[..., frame : frame // 25 * 25 + 25])
        assert Counting.total < len(data) / 3


@quick
@given(position=st.integers(HEADER_BYTES + 40, 9000), change=st.integers(1, 255))
def test_one_bad_byte_in_a_varying_file_is_found_and_costs_one_block(position, change):
    data, tokens = make(VARYING, 8000 * 5)
    damaged = data[:position] + bytes([data[position] ^ change]) + data[position + 1 :]
    with pytest.raises(DamagedFileError):
        load(damaged)
    rebuilt = load(recover(damaged)[0])[0]
    wrong = np.flatnonzero((rebuilt != tokens).any(axis=(0, 1)))
    assert len(set(wrong // 25)) == 1 and (rebuilt[..., wrong] == PAD).all()


def test_a_large_picture_travels_and_its_damage_spares_the_rest():
    picture = Picture(np.random.default_rng(0).bytes(3 << 20), {"type": "image/png"})
    header = replace(HEADER, details={"chapters": [{"start": 0}]}, pictures=[picture])
    data = make(header, SAMPLES)[0]
    assert Reader(io.BytesIO(data)).header == header
    damaged = data[:999] + b"oops" + data[1003:]
    with pytest.raises(DamagedFileError, match="tags"):
        load(damaged)
    rebuilt, problems = recover(damaged)
    assert load(rebuilt)[1].header == replace(header, pictures=[]) and problems == [
        "some of the tags are lost"
    ]


def test_a_bounded_source_is_known_at_once_in_a_file_and_at_the_end_of_a_pipe():
    Writer(file := io.BytesIO(), HEADER).finish(0, bounded=True)
    assert Reader(io.BytesIO(file.getvalue())).bounded and load(file.getvalue(), Pipe)[1].bounded
    assert not load(DATA)[1].bounded


def test_the_edges_samples_travel_and_survive_recovery():
    header = replace(HEADER, first_samples=bytearray(b"12345678"))
    writer = Writer(file := io.BytesIO(), header)
    writer.write(TOKENS)
    writer.finish(SAMPLES, last_samples=b"abcdefgh")
    reader = load(recover(file.getvalue().replace(b"\xb7B", b"??", 1))[0], Pipe)[1]
    assert (reader.header, reader.last_samples) == (header, b"abcdefgh")
    with pytest.raises(DamagedFileError):
        load(make(replace(HEADER, first_samples=bytearray(3)), SAMPLES)[0])


def test_a_version_1_file_is_sought_in_and_recovered():
    data = (Path(__file__).parent / "frozen/long/stereo.vcn").read_bytes()
    tokens, reader = load(data)
    assert reader.version == 1 and recover(data)[1] == []
    np.testing.assert_array_equal(load(data, first_frame=60)[0], tokens[:, 60:])
    np.testing.assert_array_equal(load(recover(data[:4] + b"\2" + data[5:])[0])[0], tokens)


def test_a_block_is_written_and_read_without_waiting_for_the_next():
    file = Pipe()
    Writer(file, HEADER).write(TOKENS[:, :25])
    np.testing.assert_array_equal(next(Reader(Pipe(file.getvalue())).tokens()), TOKENS[:, :25])


def test_the_writer_refuses_what_it_cannot_store():
    for frame, varies in [([0, -1], False), ([0, 4096], False), ([0, PAD], False), ([PAD, 0], True)]:
        writer = Writer(io.BytesIO(), Header(MODEL, STEREO, 8000, 2, varies=varies))
        writer.write(np.array(frame)[:, None])
        with pytest.raises(ValueError, match="outside its codebook"):
            writer.finish(1)
    with pytest.raises(ValueError, match="not 0 frames"):
        Writer(io.BytesIO(), HEADER).finish(1)
    with pytest.raises(ValueError, match="limit"):
        Writer(io.BytesIO(), Header(MODEL, STEREO, 8000, 1, {"lyrics": "la" * 600_000}))


def test_a_flipped_bit_or_a_cut_anywhere_is_located():
    for position in range(len(DATA)):
        flipped = bytearray(DATA)
        flipped[position] ^= 1 << position % 8
        for data in (bytes(flipped), DATA[:position]):
            with pytest.raises(ValueError, match=r"bytes? \d+") as caught:
                describe(io.BytesIO(data))
            reported = int(str(caught.value).partition("byte")[2].strip("s ").split()[0].rstrip(","))
            assert 0 <= position - reported < BLOCK


@pytest.mark.parametrize("file_type", [io.BytesIO, Pipe])
@pytest.mark.parametrize(
    ("data", "message", "lost"),
    [
        (DATA.replace(block(1), b""), r"missing or out of order.*1\.00 s", [1]),
        (DATA.replace(block(1), block(1) * 2), r"out of order.*2\.00 s", []),
        (DATA[:START] + block(3) + DATA[START:].replace(block(3), b""), r"out of order.*0\.00 s", []),
        (DATA.replace(block(2), block(2)[:500]), r"damaged.*2\.00 s", [2]),
        (DATA.replace(block(2), b"stray" + block(2)), r"damaged.*2\.00 s", []),
        (DATA[: START + 4 * BLOCK] + DATA[-END_BYTES:], r"do not add up.*4\.00 s", [4]),
        (DATA + b"stray", "data after the end", []),
    ],
    ids=["lost", "doubled", "moved", "shortened", "inserted", "last lost", "padded"],
)
def test_rearranged_blocks_are_located_and_recovered_in_time(data, message, lost, file_type):
    with pytest.raises(DamagedFileError, match=message):
        load(data, file_type)
    rebuilt, problems = recover(data)
    tokens, reader = load(rebuilt)
    np.testing.assert_array_equal(tokens, TOKENS * ~np.isin(np.arange(TOKENS.shape[1]) // 25, lost))
    assert reader.samples == SAMPLES
    assert len(problems) == 1


@pytest.mark.parametrize(
    "header", [HEADER, Header(MODEL, LAYOUTS["mono"], 44_100, 3)], ids=["like", "unlike"]
)
@pytest.mark.parametrize("bad_byte", [None, 0, 30])
def test_joined_files_are_all_recovered(header, bad_byte):
    file = io.BytesIO()
    writer = Writer(file, header)
    writer.write(np.ones((header.codebooks, 150), int))
    writer.finish(6 * header.sample_rate)
    second = file.getvalue()
    with pytest.raises(DamagedFileError, match=r"another \.vcn file after the end"):
        load(DATA + second)
    joined = bytearray(DATA + second + DATA)
    if bad_byte is not None:
        joined[len(DATA) + bad_byte] ^= 1
    rebuilt, problems = recover(bytes(joined))
    first, middle, last = split_joined(rebuilt)
    assert first == last == DATA and load(middle)[0].tolist() == load(second)[0].tolist()
    assert problems[0].startswith("3 recordings") and len(problems) == 1 + (bad_byte is not None)


def test_what_cannot_be_recovered_of_joined_files_is_named():
    other = make(Header(MODEL, STEREO, 8000, 2), 800)[0]
    assert recover(DATA + other[20:]) == (
        DATA,
        [f"the {len(other) - 20} bytes after its end cannot be read, and are left out"],
    )
    assert recover(other[:50] + DATA) == (DATA, ["bytes 0 to 49 are left out: no block of audio is intact"])
    rebuilt, problems = recover(DATA[: START + BLOCK + 9] + other)
    assert split_joined(rebuilt)[1] == other and "recording 1: the end is lost" in problems[1]


@quick
@given(position=st.integers(0, START) | st.integers(0, len(DATA) - 1), change=st.integers(1, 255))
def test_one_bad_byte_costs_at_most_its_own_block(position, change):
    data = bytearray(DATA)
    data[position] ^= change
    rebuilt, problems = recover(bytes(data))
    tokens, _ = load(rebuilt)
    wrong_blocks = set(np.flatnonzero((tokens != TOKENS).any(axis=0)) // 25)
    assert wrong_blocks <= {(position - START) // BLOCK}
    assert problems


@quick
@given(position=st.integers(-20, START) | st.integers(-len(DATA), len(DATA) - 1), change=st.integers(1, 255))
def test_one_bad_byte_in_joined_files_costs_at_most_one_block(position, change):
    file = io.BytesIO()
    writer = Writer(file, HEADER)
    writer.write(TOKENS ^ 1)
    writer.finish(SAMPLES)
    data = bytearray(DATA + file.getvalue())
    data[len(DATA) + position] ^= change
    first, second = (load(part)[0] for part in split_joined(recover(bytes(data))[0]))
    assert (first != TOKENS).any(axis=0).sum() + (second != TOKENS ^ 1).any(axis=0).sum() <= 25


def test_a_cut_file_recovers_up_to_the_cut_and_a_whole_one_is_left_alone():
    rebuilt, problems = recover(DATA[: START + 2 * BLOCK + 9])
    tokens, reader = load(rebuilt)
    np.testing.assert_array_equal(tokens, TOKENS[:, :50])
    assert (reader.samples, problems) == (16_000, ["the end is lost, so the audio stops at 2.00 s"])
    assert recover(DATA) == (DATA, [])


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (5, b"\2", "flags"),
        (6, b"\0", "codebooks"),
        (7, b"\xff", "codebooks"),
        (8, b"\xff" * 4, "sample rate"),
        (8, bytes(4), "sample rate"),
        (12, b"\4", "not supported"),
        (12, b"\1\x41", "not 65"),
        (13, b"\0", "not supported"),
        (13, b"\3\0\4", "not supported"),
        (4, b"\3", "version 3"),
        (37, b"\xff" * 4, "limit"),
    ],
)
def test_claims_beyond_the_limits_are_refused_despite_a_good_checksum(offset, value, message):
    fields = DATA[:offset] + value + DATA[offset + len(value) : HEADER_BYTES - 4]
    with pytest.raises(ValueError, match=message):
        Reader(io.BytesIO(sealed(fields) + DATA[HEADER_BYTES:]))


@pytest.mark.parametrize(
    "tags", [b"[]", b'{"a":1}', b'{"a":"\\ud800"}', b"\xff", b"[" * 99_999], ids=range(5)
)
def test_tags_that_are_not_an_object_of_text_are_refused(tags):
    fields = DATA[:37] + struct.pack("<I", len(tags) + 12)
    with pytest.raises(DamagedFileError, match="tags"):
        Reader(io.BytesIO(sealed(fields) + sealed(b"tags" + struct.pack("<I", len(tags)) + tags, fields)))


def test_a_huge_claimed_length_is_neither_believed_nor_filled_with_silence():
    samples = 2**32 // FRAME_RATE * 8000
    data = DATA[:-END_BYTES] + sealed(
        b"\xb7E" + struct.pack("<QQB8x", samples, len(DATA) - END_BYTES, 0), DATA[: HEADER_BYTES - 4]
    )
    assert Reader(io.BytesIO(data)).samples is None
    with pytest.raises(DamagedFileError, match="do not add up"):
        load(data)
    with pytest.raises(ValueError, match="more audio than it has room for"):
        recover(data)
