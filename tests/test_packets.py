"""Packets hold their frames exactly, refuse what is wrong, and come back in order."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vcnac.dsp.rates import PAD, codebook_sizes, counts_of, frame_bits
from vcnac.packets import JitterBuffer, Redundancy, cut, pack, unpack

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def tokens_with(counts):
    """Counts [frames] or [groups, frames] to tokens."""
    counts = np.array(counts, int)
    codebooks = counts.max(initial=1)
    shape = (*counts.shape[:-1], codebooks, counts.shape[-1])
    tokens = np.random.default_rng(0).integers(0, np.array(codebook_sizes(codebooks))[:, None], shape)
    return torch.from_numpy(np.where(np.arange(codebooks)[:, None] < counts[..., None, :], tokens, PAD))


even = st.builds(lambda count, frames: [count] * frames, st.integers(1, 1024), st.integers(0, 40))
redundant = st.builds(
    lambda repeated, frames, last: [repeated] * frames + [last],
    *(st.integers(1, most) for most in (32, 8, 64)),
)
listed = st.lists(st.integers(0, 80), min_size=1, max_size=12)
grouped = st.lists(st.lists(st.integers(0, 40), min_size=3, max_size=3), min_size=2, max_size=64)
any_tokens = (even | redundant | listed | grouped).map(tokens_with)


@quick
@given(any_tokens)
def test_a_packet_gives_its_tokens_back(tokens):
    assert torch.equal(unpack(pack(tokens)), tokens)


@quick
@given(even | redundant)
def test_a_packet_takes_two_bytes_beyond_its_tokens(counts):
    assert len(pack(tokens_with(counts))) == 2 + -(-sum(map(frame_bits, counts)) // 8)


@pytest.mark.parametrize(
    ("tokens", "data"),
    [
        ([[16383], [1]], "0021 fffc0040"),
        ([[1, 2], [PAD, 4095]], "8100 0004002fff"),
        ([[[3]], [[PAD]]], "c101 002000 000c"),
    ],
)
def test_the_bytes_are_as_specified(tokens, data):
    assert pack(tokens) == bytes.fromhex(data) and unpack(bytearray.fromhex(data)).tolist() == tokens


@quick
@given(any_tokens, st.integers(1, 100))
def test_cutting_a_packet_cuts_its_tokens(tokens, codebooks):
    assert cut(pack(tokens), codebooks) == pack(tokens[..., :codebooks, :])


@pytest.mark.parametrize("counts", [[26], [1] * 31, [12, 26], [0, 5, 2], [[3], [9]]])
def test_a_packet_that_is_cut_off_or_runs_on_is_refused(counts):
    data = pack(tokens_with(counts))
    longer = [data + bytes(extra) for extra in range(1, 50)]
    for wrong in [*(data[:size] for size in range(len(data))), *longer, data + data]:
        with pytest.raises(ValueError, match="packet"):
            unpack(wrong)


def test_random_bytes_are_nearly_always_refused():
    rng, accepted = np.random.default_rng(0), 0
    for size in rng.integers(0, 100, 2000):
        with suppress(ValueError):
            unpack(rng.bytes(size))
            accepted += 1
    assert accepted < 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pack([[0.5]]), "integers"),
        (lambda: pack([1, 2]), "codebooks, frames"),
        (lambda: pack([[0], [4096]]), "outside codebook 1"),
        (lambda: pack([[PAD], [1]]), "outside codebook 0"),
        (lambda: pack(np.zeros((1025, 1), int)), "no model has"),
        (lambda: pack(np.zeros((65, 1, 1), int)), "1 to 64 groups"),
        (lambda: pack(np.zeros((2, 1, 128), int)), "at most 255 frames"),
        (lambda: unpack(bytes(10**6)), "at most 255 frames"),
        (lambda: unpack("text"), "must be bytes"),
        (lambda: cut(pack([[1]]), 0), "1 or more"),
        (lambda: Redundancy(frames=-1), "0 or more"),
        (lambda: JitterBuffer().put(500, pack([[1]])), "ahead"),
        (lambda: JitterBuffer().put(0.5, pack([[1]])), "whole number"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@quick
@given(st.lists(st.integers(0, 11), max_size=20), st.integers(0, 3), st.sampled_from([(), (3,)]))
def test_the_longest_copy_of_each_frame_is_played_however_packets_arrive(arrivals, repeats, groups):
    tokens = tokens_with(np.full((*groups, 12), 26))
    redundancy, buffer = Redundancy(9, repeats), JitterBuffer()
    packets = [redundancy.pack(frame) for frame in tokens.split(1, -1)]
    for number in arrivals:
        buffer.put(number, packets[number])
    for number, frame in enumerate(tokens.split(1, -1)):
        taken = buffer.take()
        if set(arrivals).isdisjoint(range(number, number + repeats + 1)):
            assert taken is None
        else:
            count = 26 if number in arrivals else 9
            assert (counts_of(taken) == count).all()
            assert torch.equal(taken[..., :count, :], frame[..., :count, :])


def test_a_late_packet_gives_only_the_frames_still_to_come():
    tokens, buffer = tokens_with([5, 5]), JitterBuffer(first_frame=70)
    assert buffer.take() is None
    buffer.put(71, pack(tokens))
    assert torch.equal(buffer.take(), tokens[:, 1:]) and not buffer._frames


def test_a_waiting_frame_does_not_keep_its_whole_packet():
    tokens, buffer = np.full((1024, 255), PAD), JitterBuffer()
    tokens[:, -1] = 0
    buffer.put(0, pack(tokens))
    assert buffer.take().untyped_storage().nbytes() == 8 * 1024


def test_the_default_redundancy_makes_12_kilobits():
    redundancy = Redundancy()
    assert [len(redundancy.pack(tokens_with([26]))) for _ in range(3)] == [42, 60, 60]


def test_repeats_give_way_in_a_full_packet_and_other_groups_are_refused():
    redundancy, tokens = Redundancy(codebooks=2, frames=5), torch.arange(64 * 2 * 6).reshape(64, 2, 6)
    *_, last = map(redundancy.pack, tokens.split(1, -1))
    assert unpack(last).equal(tokens[..., 3:])
    with pytest.raises(ValueError, match="64 group"):
        redundancy.pack(tokens[0])
    with pytest.raises(ValueError, match="at most 255 frames"):
        redundancy.pack(tokens[..., :4])
    assert unpack(redundancy.pack(tokens[..., :3])).equal(tokens[..., :3])
