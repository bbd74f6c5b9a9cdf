"""`vcnac tokenize`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import exit_status
from filelock import FileLock
from sounds import clip, write_two_tracks

import vcnac
from vcnac.audio import ReadOptions, read_audio, write_audio
from vcnac.layouts import LAYOUTS
from vcnac.model.weights import build_model, save_model
from vcnac.tokens import reading, shards, writer

FILES = {
    "a.wav": ("mono", 16000, 0.5),
    "b.flac": ("stereo", 48000, 0.1),
    "deep/c.wav": ("5.1", 48000, 0.1),
    "deep/d.wav": ("quad", 48000, 0.05),
    "e.wav": ("mono", 48000, 0.001),
}

# Dies with its two records and two shards in place, and a third written but not yet renamed.
KILLED_RUN = """
import os, signal, sys
from vcnac.cli import main
from vcnac.tokens import writer

writer.SHARD_ROWS, lives = 1, iter([True] * 4)
os.fsync = lambda _: next(lives, False) or os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


def record(name, layout="mono", rate=48000, seconds=0.1):
    path, layout = Path("audio", name), LAYOUTS[layout]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_audio(path, clip(6, seconds)[: layout.channels], rate, layout)


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, form in FILES.items():
        record(name, *form)


@pytest.fixture
def run(codec, monkeypatch, capsys):
    load = vcnac.load
    monkeypatch.setattr(vcnac, "load", lambda model, device: load(model, device) if model else codec)

    def run(options="--codebooks 3", status=0, places="audio -o store"):
        code = exit_status(*f"tokenize {places} {options}".split())
        messages = capsys.readouterr().err
        assert code == status, messages
        return messages

    return run


def stored_paths():
    return sorted(pq.read_table("store")["path"].to_pylist())


def store_files():
    return {path: path.read_bytes() for path in Path("store").iterdir()}


def assert_store_matches_corpus(codec, names=FILES):
    store = vcnac.TokenStore("store")
    assert store.paths == stored_paths() == sorted(names) and store.model_id == codec.model_id
    equal = []
    for name, codes in zip(store.paths, store, strict=True):
        audio, rate, layout = read_audio(Path("audio", name))
        assert (codes.layout, codes.sample_rate, codes.samples) == (layout.name, rate, audio.shape[1])
        alone = codec.encode(audio, rate, layout=layout, codebooks=store.codebooks)
        equal += (codes.tokens == alone.tokens).all(0).tolist()
    assert sum(equal) >= len(equal) - 1  # a floating-point tie


@pytest.mark.parametrize("long_size", [1, 2**23])
def test_a_named_layout_holds_for_later_runs(run, monkeypatch, long_size):
    monkeypatch.setattr(reading, "LONG_SIZE", long_size)
    record("field/a.flac", "quad")
    run("--codebooks 3 --layout ambisonic", places="audio/field -o store")
    record("field/b.flac", "quad")
    run(places="audio/field -o store")
    assert [codes.layout for codes in vcnac.TokenStore("store")] == ["ambisonic 1"] * 2
    assert "kbit/s (layout ambisonic), not" in run("--layout quad", 1, "audio/field -o store")


def test_a_downmix_and_a_track_hold_for_later_runs_and_for_copied_shards(run):
    Path("audio/films").mkdir()
    write_two_tracks("audio/films/a.mka")
    run("--codebooks 3 --track 2 --downmix stereo", places="audio/films -o first")
    shutil.copytree("first", "store", ignore=shutil.ignore_patterns(".*"))
    write_two_tracks("audio/films/b.mka")
    record("films/c.wav")
    assert "c.wav: there is no audio track 2" in run("", 1, "audio/films -o store")
    store = vcnac.TokenStore("store")
    assert store.layouts == ["stereo"] * 2 and store.options == {"downmix": "stereo", "track": 2}
    for option in ("--track 1", "--downmix mono"):
        assert "(downmix stereo, track 2), not" in run(option, 1, "audio/films -o store")


def test_effort_and_recovery_may_change_and_hold_until_they_do(run, codec, monkeypatch):
    def cut_off(name):
        record(name, seconds=0.3)
        os.truncate(f"audio/{name}", 20_000)

    efforts, encode = [], codec.encode
    monkeypatch.setattr(
        codec, "encode", lambda *a, **named: efforts.append(named["effort"]) or encode(*a, **named)
    )
    cut_off("cut.wav")
    assert "1 failed" in run("--codebooks 3 --effort 2", 1)
    assert "1 added" in run("--recover")
    cut_off("next.wav")
    assert "warning" in run("") and set(efforts) == {2}
    cut_off("last.wav")
    assert "1 failed" in run("--no-recover --effort 1", 1)
    runs = [tuple(json.loads(line).values()) for line in Path("store/.runs.jsonl").read_text().splitlines()]
    assert runs == [(2, False), (2, True), (1, False)]
    Path("store/.runs.jsonl").write_text("{")
    assert ".runs.jsonl is damaged" in run(status=1)


def test_a_variable_rate_gives_streamed_and_batched_files_their_own_counts(run, codec, monkeypatch):
    monkeypatch.setattr(reading, "LONG_SIZE", 30_000)
    assert "v1" in run("--vbr --model v1", 1) and not Path("store").exists()
    record("talk/long.wav", "stereo", seconds=0.8)
    run("--codebooks 9 --vbr", places="audio/talk -o store")
    record("talk/short.wav", seconds=0.5)
    run("", places="audio/talk -o store")
    store = vcnac.TokenStore("store")
    assert (store.codebooks, store.options, len(store)) == (9, {"vbr": True}, 2)
    for name, codes in zip(store.paths, store, strict=True):
        alone = codec.encode(read_audio(f"audio/talk/{name}")[0], 48000, codebooks=9, vbr=True)
        assert codes.counts.tolist() == alone.counts.tolist() and len(codes.tokens) == 36


@pytest.mark.parametrize("long_size", [1, 2**23])
def test_the_readers_warnings_are_passed_on(run, monkeypatch, long_size):
    monkeypatch.setattr(reading, "LONG_SIZE", long_size)
    write_two_tracks("audio/deep/film.mka")
    assert run(places="audio/deep -o store").count("film.mka: audio track 1 of 2 was taken") == 1


def test_batched_and_streamed_files_get_the_codes_they_get_alone(run, codec, monkeypatch):
    monkeypatch.setattr(reading, "LONG_SIZE", 50_000)
    monkeypatch.setattr(reading, "BATCH_SIZE", 30_000)
    sources = [reading.FileVersion(name) for name in FILES]
    batches = list(reading.read_batches(Path("audio"), sources, ReadOptions()))
    assert [(len(batch.clips), batch.long) for batch in batches] == [(2, sources[:1]), (2, [])]
    assert "5 added" in run("")
    assert vcnac.TokenStore("store").codebooks == 26
    assert_store_matches_corpus(codec)


def test_a_rerun_does_only_new_and_changed_files(run, codec):
    run()
    before = store_files()
    assert "0 added" in run() and store_files() == before
    record("new.wav")
    record("b.flac", "mono", 8000)
    os.utime("audio/a.wav", (1, 1))
    assert "1 added, 2 replaced" in run()
    assert_store_matches_corpus(codec, [*FILES, "new.wav"])


def test_clips_of_deleted_files_stay_until_pruned(run):
    run()
    shutil.rmtree("audio/deep")
    assert "no longer in audio: 2; --prune" in run() and stored_paths() == sorted(FILES)
    assert "2 dropped" in run("--codebooks 3 --prune") and stored_paths() == ["a.wav", "b.flac", "e.wav"]


def test_clips_behind_a_dangling_link_are_never_pruned(run):
    Path("audio/deep").rename("disk")
    Path("audio/deep").symlink_to("../disk")
    Path("audio/a.wav").rename("a.wav")
    Path("audio/a.wav").symlink_to("../a.wav")
    run()
    Path("a.wav").unlink()
    Path("audio/code.ts").write_text("export const answer: number = 42;\n")
    messages = run("--codebooks 3 --prune", 1)
    assert "a.wav: No such file" in messages and "code.ts: not an audio" in messages
    assert "0 added, 0 replaced" in messages and "4 unchanged, 0 dropped, 2 failed" in messages
    Path("disk").rename("unmounted")
    assert "deep leads nowhere" in run("--codebooks 3 --prune", 1) and stored_paths() == sorted(FILES)


def test_another_folder_drops_no_clips_unless_forced(run):
    run()
    before = store_files()
    record("../dev/a.wav")
    assert "audio, and dev would replace or prune 1 of them" in run(status=1, places="dev -o store")
    assert store_files() == before

    Path("dev/a.wav").rename("dev/new.wav")
    assert "1 added" in run(places="dev -o store")
    for folder in ("dev", "audio"):
        assert "--force" in run("--codebooks 3 --prune", 1, f"{folder} -o store")
    assert "1 dropped" in run("--codebooks 3 --prune --force") and stored_paths() == sorted(FILES)


def test_a_moved_corpus_is_known_by_its_unchanged_files(run):
    run()
    Path("audio").rename("moved")
    assert "5 unchanged" in run(places="moved -o store")
    os.utime("moved/e.wav", (1, 1))
    assert "0 added, 1 replaced" in run(places="moved -o store")


def test_a_doubled_shard_is_removed(run):
    run()
    shutil.copy(next(Path("store").glob("*.parquet")), "store/copy.parquet")
    assert "0 added" in run() and stored_paths() == sorted(FILES)


def test_of_two_clips_of_one_path_the_current_one_is_kept(run, codec):
    run()
    old = next(Path("store").glob("*.parquet")).read_bytes()
    record("a.wav", "stereo")
    run()
    for name in ("0", "z"):
        Path(f"store/{name}.parquet").write_bytes(old)
    assert "0 added, 0 replaced" in run()
    assert_store_matches_corpus(codec)


def test_on_a_full_disk_the_old_clips_stay(run, codec, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    run()
    before = store_files()
    for name in FILES:
        record(name)
    Path("audio/e.wav").rename("audio/renamed.wav")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space" in run("--prune", 1) and store_files() == before
    assert "1 added, 4 replaced" in run("--prune")
    assert_store_matches_corpus(codec, {*FILES, "renamed.wav"} - {"e.wav"})


def test_a_rerun_notices_damaged_tokens(run):
    run()
    shard = shards.find_shards(Path("store"))[0]
    content = bytearray(shard.read_bytes())
    content[pq.read_metadata(shard).row_group(0).column(5).dictionary_page_offset + 40] ^= 1
    shard.write_bytes(content)
    assert f"{shard} is damaged; delete it" in run(status=1)
    shard.unlink()
    run()
    assert stored_paths() == sorted(FILES)


def test_a_store_of_the_first_release_carries_on_with_its_own_model(tiny_model, monkeypatch):
    first, other = vcnac.load("v1"), vcnac.load(tiny_model)
    monkeypatch.setattr(vcnac, "load", lambda model, device: other)  # As once the default has changed.
    shutil.copytree(Path(__file__).parent / "frozen/store", "store")
    record("mono.wav")
    assert exit_status("tokenize", "audio", "-o", "store", "--force", "--prune") == 0
    assert_store_matches_corpus(first, [*FILES, "mono.wav"])


def test_a_store_carries_on_with_the_earlier_model_of_a_run(tiny_model):
    first = vcnac.load(tiny_model)
    assert exit_status("tokenize", "audio", "-o", "store", "--model", tiny_model) == 0
    Path("run/earlier").mkdir(parents=True)
    shutil.copy(tiny_model, f"run/earlier/{first.model_id}.safetensors")
    save_model(build_model(first.model.config), Path("run/model.safetensors"))
    record("mono.wav")
    assert exit_status("tokenize", "audio", "-o", "store", "--model", "run") == 0
    assert_store_matches_corpus(first, [*FILES, "mono.wav"])


def test_bad_files_are_listed_and_tried_again(run, monkeypatch):
    monkeypatch.setattr(reading, "LONG_SIZE", 50_000)
    run()
    Path("audio/e.wav").write_text("no longer audio")
    write_audio("audio/loud.wav", clip(1, 0.1) + 100, 48000, LAYOUTS["mono"])
    record("slow.wav", rate=500, seconds=0.001)
    record("long.flac", rate=4000, seconds=2)
    os.truncate("audio/long.flac", Path("audio/long.flac").stat().st_size - 100)
    record("good.wav")
    reasons = {
        "e.wav": "not an audio",
        "long.flac": "cut off",
        "loud.wav": "peaks",
        "slow.wav": "sample rate",
    }
    for _ in range(2):
        messages = run("--codebooks 3 --quiet", status=1).splitlines()
        listed = [json.loads(line) for line in Path("store/.failures.jsonl").read_text().splitlines()]
        assert sorted(messages) == [f"vcnac: error: audio/{f['path']}: {f['reason']}" for f in listed]
        assert [f["path"] for f in listed if reasons[f["path"]] in f["reason"]] == list(reasons)
        assert stored_paths() == sorted({*FILES, "good.wav"})
    for name in reasons:
        record(name)
    assert "3 added, 1 replaced" in run() and not Path("store/.failures.jsonl").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_name_that_is_not_utf_8_is_a_bad_file(run):
    shutil.copy("audio/e.wav", os.fsdecode(b"audio/caf\xe9.wav"))
    assert "not UTF-8" in run(status=1) and stored_paths() == sorted(FILES)


def test_refusals_take_one_line_and_leave_the_store_alone(run, tiny_model):
    run()
    Path("empty").mkdir()
    os.utime("audio/a.wav", (1, 1))
    before = store_files()
    for options, places, cause in [
        ("--bitrate 4", "audio -o store", "at 0.95 kbit/s, not"),
        (f"--codebooks 3 --model {tiny_model}", "audio -o store", "was made with model"),
        ("--codebooks 3 --prune", "empty -o store", "no audio files"),
        ("--codebooks 3", "missing -o store", "not a folder"),
        ("--codebooks 3", "audio -o audio/a.wav", "is not one"),
        ("--codebooks 3 --effort 0", "audio -o store", "effort"),
        ("--vbr", "audio -o store", "kbit/s (vbr); a store cannot"),
        ("--track 0", "audio -o store", "track must"),
        ("--downmix quadro", "audio -o store", "not supported"),
        ("--codebooks 0", "audio -o store", "codebooks must"),
        ("--codebooks 3 --bitrate 4", "audio -o store", "not both"),
    ]:
        (line,) = run(options, 1, places).splitlines()
        assert cause in line
    with FileLock("store/.lock"):
        assert "another run" in run(status=1)
    assert store_files() == before


def test_without_pyarrow_it_says_what_to_install(run, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("vcnac.tokens")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    (line,) = run(status=1).splitlines()
    assert "pip install" in line and "[tokens]" in line


def test_ctrl_c_just_after_a_shard_doubles_nothing(run, monkeypatch):
    def interrupted(*arguments, write=writer.write_shard):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, "SHARD_ROWS", 2)
    monkeypatch.setattr(writer, "write_shard", interrupted)
    run(status=130)
    assert stored_paths() == ["a.wav", "b.flac"]


def test_two_processes_finish_what_a_killed_one_began(run, codec):
    command = ["tokenize", "audio", "-o", "store", "--codebooks", "3", "--device", "cpu"]
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, *command]).returncode == -signal.SIGKILL
    assert stored_paths() == ["a.wav", "b.flac"] and list(Path("store").glob("*.part"))

    record("a.wav", "stereo")
    Path("audio/f.wav").touch()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    result = subprocess.run([*torchrun, "-m", "vcnac", *command], capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.count("f.wav: the input is empty") == 1
    assert "3 added, 1 replaced" in result.stderr and "1 unchanged, 1 failed" in result.stderr
    assert len({shard.name.split("-")[0] for shard in Path("store").glob("*.parquet")}) == 3
    assert not list(Path("store").glob("*.part"))
    assert_store_matches_corpus(codec)

    Path("audio/f.wav").unlink()
    assert "0 added" in run()
