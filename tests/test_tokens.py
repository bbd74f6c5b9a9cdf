"""Stores, and the pieces that a model of tokens is built from."""

import json
import pickle
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from sounds import RATE, clip
from torch.utils.data import DataLoader

import vcnac
from vcnac import Codes, tokens
from vcnac.model.config import ModelConfig
from vcnac.model.shipped import SHIPPED
from vcnac.model.waveform import WaveformModel
from vcnac.tokens import shards, writer


def made_up(frames, layout="mono", codebooks=4):
    generator = torch.Generator().manual_seed(frames)
    values = torch.randint(4096, (codebooks, frames), generator=generator)
    values[0] = 4 * values[0] + 3
    return Codes(values, layout, 44100, frames * 1764 - 5)


def described(codes):
    return codes.tokens.tolist(), codes.layout, codes.sample_rate, codes.samples


@pytest.fixture
def clips():
    return {f"clip/{n * 7 % 20:02}": made_up(1 + n * 3, ("mono", "5.1(side)")[n % 2]) for n in range(20)}


@pytest.fixture
def folder(tmp_path, clips, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_TOKENS", 800)
    monkeypatch.setattr(shards, "GROUP_TOKENS", 200)
    tokens.write_store(tmp_path, clips.items(), "abc")
    return tmp_path


def test_a_store_gives_back_its_clips_in_order_of_path(folder, clips):
    store = vcnac.TokenStore(folder)
    assert len(shards.find_shards(folder)) == 3
    assert (store.paths, store.model_id, store.codebooks) == (sorted(clips), "abc", 4)
    assert [described(codes) for codes in store] == [described(clips[path]) for path in store.paths]
    assert list(zip(store.layouts, store.frames, strict=True)) == [
        (c.layout, c.tokens.shape[1]) for c in store
    ]
    assert described(pickle.loads(pickle.dumps(store))[torch.tensor(-1)]) == described(clips["clip/19"])


def test_the_format_is_version_1(folder, clips):
    table = pq.read_table(folder)
    assert json.loads(table.schema.metadata[b"vcnac-tokens"]) == {
        "version": 1,
        "model": "abc",
        "codebooks": 4,
    }
    assert table.schema.field("tokens").type == pa.list_(pa.list_(pa.int16()))
    assert table.to_pylist()[1] == {
        "path": "clip/07",
        "layout": "5.1(side)",
        "sample_rate": 44100,
        "samples": 7051,
        "frames": 4,
        "tokens": clips["clip/07"].tokens.tolist(),
        "model": "abc",
        "source_bytes": None,
        "source_mtime_ns": None,
    }


def test_a_loader_with_workers_makes_padded_batches(folder):
    store = vcnac.TokenStore(folder)
    (batch,) = DataLoader(store, len(store), collate_fn=tokens.pad_batch, num_workers=1)
    assert batch.layouts == store.layouts and batch.mask.sum(1).tolist() == store.frames
    for padded, mask, codes in zip(batch.tokens, batch.mask, store, strict=True):
        assert torch.equal(padded[:, mask], codes.tokens) and (padded[:, ~mask] == tokens.PAD).all()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "not part of"),
        ({"vcnac-tokens": '{"version": 3}'}, "upgrade vcnac"),
    ],
)
def test_a_foreign_shard_is_refused(folder, metadata, message):
    pq.write_table(pa.table({"a": [1]}, metadata=metadata), folder / "z.parquet")
    with pytest.raises(ValueError, match=message):
        vcnac.TokenStore(folder)


def test_a_shard_of_another_model_is_refused(folder):
    tokens.write_store(folder / "other", [("a", made_up(1))], "xyz")
    shards.find_shards(folder / "other")[0].rename(folder / "z.parquet")
    with pytest.raises(ValueError, match="cannot hold both"):
        vcnac.TokenStore(folder)


def test_damage_is_named(folder):
    shard = shards.find_shards(folder)[0]
    column = pq.read_metadata(shard).row_group(0).column(5)
    content = bytearray(shard.read_bytes())
    content[column.dictionary_page_offset + column.total_compressed_size - 10] ^= 1
    shard.write_bytes(content)
    store = vcnac.TokenStore(folder)
    with pytest.raises(ValueError, match=f"{shard.name} is damaged"):
        store[0]
    shard.write_bytes(content[:-20])
    with pytest.raises(ValueError, match=f"{shard.name} is damaged"):
        vcnac.TokenStore(folder)


@pytest.mark.parametrize("is_of_first_release", [False, True])
def test_no_flipped_bit_in_a_page_header_or_the_description_goes_unseen(tmp_path, is_of_first_release):
    if is_of_first_release:
        shutil.copytree(Path(__file__).parent / "frozen/store", tmp_path, dirs_exist_ok=True)
    else:
        tokens.write_store(tmp_path, [(f"clip{n}", made_up(n)) for n in (1, 2, 3)], "0123abcd")

    def contents():
        store = vcnac.TokenStore(tmp_path)
        return store.paths, store.model_id, store.codebooks, [described(codes) for codes in store]

    (shard,) = shards.find_shards(tmp_path)
    intact, expected = shard.read_bytes(), contents()
    paths = pq.read_metadata(shard).row_group(0).column(0)
    starts = (paths.dictionary_page_offset, paths.data_page_offset, intact.index(b'"model": "') + 4)
    for position, bit in product((start + step for start in starts for step in range(22)), range(4)):
        shard.write_bytes(intact[:position] + bytes([intact[position] ^ 1 << bit]) + intact[position + 1 :])
        try:
            assert contents() == expected
        except ValueError as error:
            assert f"{shard.name} is damaged" in str(error)


def test_a_shard_that_another_program_rewrote_still_opens_and_keeps_its_columns(folder, clips):
    shard = shards.find_shards(folder)[0]
    pq.write_table(pq.read_table(shard)[:2].append_column("speaker", [["first", "second"]]), shard)
    shards.rewrite_shard(shard, [0], [shards.row_of(shards.FileVersion("new"), made_up(2))])
    assert pq.read_table(shard)["speaker"].to_pylist() == ["second", None]
    store = vcnac.TokenStore(folder)
    assert described(store[store.paths.index("clip/07")]) == described(clips["clip/07"])


def test_a_copied_shard_doubles_nothing_but_two_clips_of_one_path_are_refused(folder, clips):
    shutil.copy(shards.find_shards(folder)[0], folder / "copy.parquet")
    store = vcnac.TokenStore(folder)
    assert store.paths == sorted(clips)
    assert [described(codes) for codes in store] == [described(clips[path]) for path in store.paths]
    tokens.write_store(folder / "other", [("clip/07", made_up(99))], "abc")
    shards.find_shards(folder / "other")[0].rename(folder / "rival.parquet")
    with pytest.raises(ValueError, match="different clips of clip/07"):
        vcnac.TokenStore(folder)


def test_codes_keep_their_model_through_a_store_and_a_crop(tiny_model, tmp_path):
    codes = Codes(made_up(5).tokens, "mono", model="v1")
    tokens.write_store(tmp_path, [("a", codes)])
    stored = tokens.random_crop(vcnac.TokenStore(tmp_path)[0], 3)
    assert stored.model == SHIPPED["v1"]
    other = vcnac.load(tiny_model)
    own = other.for_model(stored.model)
    assert torch.equal(tokens.quantised_latent(other, stored), tokens.quantised_latent(own, stored))
    with pytest.raises(ValueError, match=f"one model.*{other.model_id}"):
        tokens.write_store(tmp_path / "new", [("a", codes)], other.model_id)
    with pytest.raises(ValueError, match="give model_id"):
        tokens.write_store(tmp_path / "new", [("a", codes), ("b", made_up(5))])


@pytest.mark.parametrize("added", [[], [shards.row_of(shards.FileVersion("clip/00"), made_up(2))]])
def test_a_store_that_has_changed_never_gives_the_wrong_clip(folder, added):
    store, shard = vcnac.TokenStore(folder), shards.find_shards(folder)[0]
    shards.rewrite_shard(shard, [0], added)
    with pytest.raises(ValueError, match="has changed"):
        store[0]


def test_crops_keep_the_true_length():
    codes = made_up(10)
    middle, end = tokens.crop(codes, 2, 3), tokens.crop(codes, 8, 5)
    assert described(middle) == (codes.tokens[:, 2:5].tolist(), "mono", 44100, 3 * 1764)
    assert described(end) == (codes.tokens[:, 8:].tolist(), "mono", 44100, 2 * 1764 - 5)
    assert described(tokens.random_crop(codes, 11)) == described(codes)


def test_random_crops_reach_both_ends():
    codes, generator = Codes(torch.arange(10)[None], "mono"), torch.Generator().manual_seed(0)
    crops = {tuple(tokens.random_crop(codes, 8, generator).tokens[0].tolist()) for _ in range(30)}
    assert crops == {tuple(range(start, start + 8)) for start in range(3)}


def test_frames_of_varying_counts_pass_through_a_store_a_batch_and_the_delay(tmp_path):
    uneven = Codes([[1, 2, tokens.PAD], [3, tokens.PAD, tokens.PAD]], "mono")
    tokens.write_store(tmp_path, [("a", uneven), ("b", Codes([[4], [5], [6]], "mono"))], "abc")
    store = vcnac.TokenStore(tmp_path)
    assert (store.codebooks, store.options, described(store[0])) == (2, {"vbr": True}, described(uneven))
    assert json.loads(pq.read_table(tmp_path).schema.metadata[b"vcnac-tokens"])["version"] == 2
    batch = tokens.pad_batch(list(store), pad=9)
    assert batch.tokens.tolist() == [[[1, 2, 9], [3, 9, 9], [9, 9, 9]], [[4, 9, 9], [5, 9, 9], [6, 9, 9]]]
    assert batch.mask.sum(1).tolist() == [3, 1]
    assert torch.equal(tokens.undelay(tokens.delay(uneven.tokens)), uneven.tokens)


def test_the_delay_pattern():
    plain = torch.tensor([[1, 2], [3, 4], [5, 6]])
    delayed = tokens.delay(plain, pad=0)
    assert delayed.tolist() == [[1, 2, 0, 0], [0, 3, 4, 0], [0, 0, 5, 6]]
    assert [tokens.undelay(delayed[:, :n]).tolist() for n in (1, 3)] == [[[], [], []], [[1], [3], [5]]]


@pytest.mark.parametrize("shape", [(1, 5), (26, 1), (4, 0), (2, 3, 8, 9)])
def test_undelay_inverts_delay(shape):
    plain = torch.randint(4096, shape)
    assert torch.equal(tokens.undelay(tokens.delay(plain)), plain)


@pytest.mark.parametrize("channels", [1, 6])
def test_the_latents_are_the_quantisers_input_and_output(codec, channels):
    audio, guides = clip(channels, 2.1), codec.model.config.guide_tokens
    codes, latent = (
        codec.encode(audio, RATE, codebooks=guides + 2),
        tokens.continuous_latent(codec, audio, RATE),
    )
    found, quantised, _ = codec.model.skeleton.quantiser(latent[None], guides)
    entries = torch.cat([codes.tokens[:1] % codec.model.config.first_stage_entries, codes.tokens[1:guides]])
    same = (entries == found[0].T).all(0)
    assert same.float().mean() > 0.95
    assert torch.allclose(tokens.quantised_latent(codec, codes)[same], quantised[0, same], atol=1e-4)


def test_vectors_exist_for_the_quantisers_stages_only(codec):
    config = ModelConfig(streams="waveform", width=16, encoder_width=1, decoder_width=32)
    waveform = vcnac.Codec(WaveformModel(config).eval(), "untrained")
    codes = made_up(7, codebooks=26)
    for each, count in ((codec, codec.model.config.guide_tokens), (waveform, 26)):
        tables = tokens.codebook_vectors(each)
        assert [len(table) for table in tables] == [16384] + [4096] * (count - 1)
        total = sum(table[row] for table, row in zip(tables, codes.tokens, strict=False))
        assert torch.allclose(total, tokens.quantised_latent(each, codes), atol=1e-4)
    assert tokens.continuous_latent(waveform, clip(2, 1.1), RATE).shape == (28, 16)


@pytest.mark.parametrize(
    "call",
    [
        lambda folder: tokens.crop(made_up(3), 3, 1),
        lambda folder: tokens.crop(made_up(3), -1, 1),
        lambda folder: tokens.crop(made_up(3), 0, 0),
        lambda folder: tokens.random_crop(made_up(3), 1.5),
        lambda folder: tokens.pad_batch([]),
        lambda folder: tokens.delay(made_up(3)),
        lambda folder: tokens.undelay(torch.arange(3)),
        lambda folder: vcnac.TokenStore(folder / "nothing"),
        lambda folder: vcnac.TokenStore(folder)[:2],
        lambda folder: tokens.write_store(folder, [("a", made_up(3))], "abc"),
        lambda folder: tokens.write_store(folder / "new", [], "abc"),
        lambda folder: tokens.write_store(folder / "new", [("a", made_up(3))] * 2, "abc"),
    ],
)
def test_wrong_arguments(folder, call):
    with pytest.raises(ValueError):
        call(folder)


def test_the_help_does_not_import_pyarrow():
    command = [sys.executable, "-X", "importtime", "-m", "vcnac", "tokenize", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--prune" in result.stdout and "pyarrow" not in result.stderr and "torch" not in result.stderr


def test_arguments_of_the_wrong_type_raise_value_error(codec, tmp_path):
    codes, audio = made_up(5), clip(2, 0.01)
    for call, cause in [
        (lambda: codec.encode(audio, RATE, layout=["stereo"]), "layout"),
        (lambda: codec.encode(audio, RATE, codebooks=True), "codebooks"),
        (lambda: tokens.pad_batch([codes.tokens]), "Codes"),
        (lambda: tokens.pad_batch(codes), "Codes"),
        (
            lambda: tokens.pad_batch([Codes(codes.tokens, "mono", model=name) for name in ("v1", "v2")]),
            "one model",
        ),
        (lambda: Codes(codes, "mono"), r"give its `\.tokens`"),
        (lambda: Codes(tokens.pad_batch([codes]), "mono"), r"give its `\.tokens`"),
        (lambda: tokens.crop(codes.tokens, 0, 1), "Codes"),
        (lambda: tokens.random_crop(codes.tokens, 1), "Codes"),
        (lambda: tokens.write_store(tmp_path / "store", [("a", codes)], codec), "model_id"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
