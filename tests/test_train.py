"""Training and the mixer, on a few seconds of audio and a tiny model."""

import errno
import json
import queue
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import asdict
from itertools import islice

import numpy as np
import pytest
import torch
from commands import exit_status
from conftest import TINY
from sounds import RATE, decibels, film, music, round_trip, speech
from torch.utils._python_dispatch import TorchDispatchMode

import vcnac
from vcnac.audio import AudioReader, read_audio, write_audio
from vcnac.cli import messages
from vcnac.layouts import MONO, STEREO, SURROUND
from vcnac.model import shipped
from vcnac.model.spectral import OpenLoopModel
from vcnac.train import cache, monitor
from vcnac.train.band_loss import MelPower
from vcnac.train.batches import MAX_MIXERS, TrainingBatch
from vcnac.train.checkpoint import Checkpoint
from vcnac.train.config import TrainConfig
from vcnac.train.corpus import Corpus
from vcnac.train.mix_files import write_mixes
from vcnac.train.mixer import Mixer
from vcnac.train.objective import Objective
from vcnac.train.optimiser import Muon, Optimiser
from vcnac.train.run import open_run, starting_point
from vcnac.train.sources import find_sources

QUICK = {
    "model": asdict(TINY),
    "steps": 6,
    "guide_share": 0.3,
    "checkpoint_steps": 3,
    "frames": 4,
    "batch_clips": [2, 2, 1],
}
ADVERSARIAL = {"loss": {"adversarial": 1, "feature_matching": 2, "dac_mel": 1}, "discriminator_width": 1}


@pytest.fixture(autouse=True)
def short_validation(monkeypatch):
    monkeypatch.setattr(monitor, "CLIPS", 1)
    monkeypatch.setattr(monitor, "SECONDS", 1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name, audio, layout in (
        ("speech/a", speech(3), MONO),
        ("Music/b", music(3), STEREO),
        ("effects/c", music(0.05), STEREO),
    ):
        (folder / name).parent.mkdir()
        write_audio(folder / f"{name}.wav", audio, RATE, layout)
    return folder


def command(line, capsys, status=0):
    code = exit_status(*line.split())
    message = capsys.readouterr().err
    assert code == status, message
    return message


def train(run, data, settings, steps=None, **options):
    with open_run(run, data, settings=settings, device="cpu", **options) as trainer:
        list(islice(trainer.steps(), steps))
    return trainer


def as_toml(settings):
    def flat(table, prefix=""):
        for name, value in table.items():
            yield from (
                flat(value, f"{name}.")
                if isinstance(value, dict)
                else [f"{prefix}{name} = {json.dumps(value)}"] * (value is not None)
            )

    return "\r\n".join(flat(settings)).encode("utf-8-sig")  # as Notepad saves it


@pytest.mark.parametrize("settings", [QUICK, QUICK | ADVERSARIAL], ids=["plain", "adversarial"])
def test_an_interrupted_run_ends_where_a_straight_one_does(data, tmp_path, settings):
    straight, stopped = tmp_path / "straight", tmp_path / "stopped"
    train(straight, data, settings)
    train(stopped, data, settings, steps=4)
    assert Checkpoint.load(stopped).step == 3
    train(stopped, data, {})
    for name in ("model.safetensors", "checkpoint.safetensors", "log.jsonl"):
        assert (stopped / name).read_bytes() == (straight / name).read_bytes()
    assert ("discriminator_optimiser" in Checkpoint.load(stopped).parts) == ("loss" in settings)


def test_a_run_decodes_what_any_of_its_models_coded(data, tmp_path):
    coded = []
    for settings, steps in ((QUICK, 3), ({}, None), ({"steps": 7}, None)):  # killed, finished, extended
        train(tmp_path, data, settings, steps)
        codec, file = vcnac.load(tmp_path), tmp_path / f"{len(coded)}.vcn"
        assert exit_status("encode", data / "effects/c.wav", "-o", file, "--model", tmp_path) == 0
        codes = codec.encode(speech(0.2), RATE)
        coded.append((codes, codec.decode(codes)))
    assert len({codes.model for codes, _ in coded}) == 3
    assert all(torch.equal(codec.decode(codes), audio) for codes, audio in coded)
    assert exit_status("decode", tmp_path, "--model", tmp_path) == 0
    assert len(list(tmp_path.glob("*.wav"))) == 3


def test_a_finished_run_keeps_its_model_s_id(data, tmp_path, monkeypatch):
    with monkeypatch.context() as first_release:
        first_release.setattr("vcnac.storage.tensors.VERSION", 1)
        train(tmp_path, data, QUICK | {"steps": 1})
    saved = (tmp_path / "model.safetensors").read_bytes()
    train(tmp_path, data, {})
    assert (tmp_path / "model.safetensors").read_bytes() == saved and not (tmp_path / "earlier").exists()


def test_a_run_carries_on_after_the_model_that_it_began_from_has_a_successor(
    data, tiny_model, tmp_path, monkeypatch
):
    parent, child, tuned = (tmp_path / name for name in ("parent", "child", "tuned"))
    train(parent, data, QUICK | {"steps": 1})
    train(child, data, QUICK | {"steps": 1}, start=parent)
    with monkeypatch.context() as release:
        release.setattr(shipped, "shipped_path", lambda _: parent / "model.safetensors")
        train(tuned, data, QUICK | {"steps": 1}, start="shipped")
    monkeypatch.setitem(shipped.SHIPPED, "old", vcnac.load(parent).model_id)
    train(parent, data, {"steps": 2})
    for run, start in ((child, parent), (tuned, "shipped")):
        assert starting_point(run, None, {}, start).step == 1
        for other in (tiny_model, "v1"):
            with pytest.raises(ValueError, match="other settings for the starting model"):
                starting_point(run, None, {}, other)


def test_a_second_run_in_one_folder_is_refused(data, tmp_path):
    with open_run(tmp_path, data, settings=QUICK), pytest.raises(ValueError, match="another run"):
        train(tmp_path, data, QUICK)


def test_sigterm_saves_the_step_under_way_and_a_slow_step_is_not_silent(data, tmp_path, capsys, monkeypatch):
    def slow_then_terminated(optimiser, step, loss):
        if step == 1:
            beats = queue.Queue()
            patch.setattr(messages, "say", beats.put)
            assert any(beats.get(timeout=60).startswith("step 1 of 6: loss") for _ in range(3))
            signal.raise_signal(signal.SIGTERM)
        return update(optimiser, step, loss)

    update, stopped, straight = Optimiser.update, tmp_path / "stopped", tmp_path / "straight"
    (tmp_path / "t.toml").write_bytes(as_toml(QUICK))
    line = f"train --data {data} --out {stopped} --config {tmp_path}/t.toml --device cpu"
    with monkeypatch.context() as patch:
        patch.setattr(messages, "HEARTBEAT_SECONDS", 0.01)
        patch.setattr(Optimiser, "update", slow_then_terminated)
        assert "saved at step 2" in command(line, capsys, status=130)
    assert Checkpoint.load(stopped).step == 2
    (stopped / ".vcnac-0123456789ab.part").touch()  # as SIGKILL leaves it
    command(line, capsys)
    assert not list(stopped.rglob("*.part"))
    train(straight, data, QUICK)
    for name in ("model.safetensors", "checkpoint.safetensors", "log.jsonl"):
        assert (stopped / name).read_bytes() == (straight / name).read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX signals and a safe fork")
def test_a_gpus_mixers_outlast_signals_to_the_whole_job(data, tmp_path):
    script = f"""
import os, signal, torch
from pathlib import Path
from vcnac.cli.process import stopping_cleanly
from vcnac.runtime.processes import ProcessGroup
from vcnac.train.batches import MAX_MIXERS, batches_from
from vcnac.train.run import open_run
run, data, settings = Path({str(tmp_path)!r}), Path({str(data)!r}), {QUICK | {"steps": 4 * MAX_MIXERS}!r}
with open_run(run, data, settings=settings, device="cpu") as trainer, stopping_cleanly(trainer.stop):
    group = ProcessGroup(torch.device("meta"))  # It has mixers, as every device but the CPU does.
    for step, _ in enumerate(batches_from(0, trainer.corpus, trainer.config, trainer.model, group), 1):
        if step == MAX_MIXERS:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                os.killpg(0, number)
assert step == settings["steps"]
"""
    subprocess.run([sys.executable, "-c", script], check=True, start_new_session=True, timeout=100)


def test_extending_a_run_does_not_return_to_the_guide_alone(data, tmp_path):
    train(tmp_path, data, QUICK | {"steps": 2})
    train(tmp_path, data, {"steps": 20}, steps=1)
    records = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [record["step"] for record in records if "loss/distance" in record] == [2, 3]


def test_training_lowers_the_loss(data, tmp_path):
    settings = QUICK | {"steps": 40, "warmup_steps": 3, "learning_rate": 0.01, "checkpoint_steps": 100}
    batch = TrainingBatch(torch.from_numpy(speech(0.41))[None])
    with open_run(tmp_path, data, settings=settings) as trainer:
        before = trainer.objective(batch).terms["distance"].item()
        list(trainer.steps())
        assert trainer.objective(batch).terms["distance"].item() < 0.8 * before


def test_training_only_the_post_filter_changes_the_sound_and_keeps_the_tokens(codec, data, tmp_path):
    settings = {"post_filter_only": True, "steps": 2, "frames": 4, "batch_clips": [2, 1, 1]}
    train(tmp_path / "run", data, settings | {"warmup_steps": 1}, start="v2")
    tuned, audio = vcnac.load(tmp_path / "run", "cpu"), speech(0.5)
    assert tuned.encode(audio, RATE).tokens.equal(codec.encode(audio, RATE).tokens)
    assert not np.array_equal(round_trip(tuned, audio), round_trip(codec, audio))
    with pytest.raises(ValueError, match="needs a model with a post-filter"):
        train(tmp_path / "other", data, settings, start="v1")


def test_the_speech_model_judges_mono_batches_from_its_first_step_on(data, tmp_path):
    transformers = pytest.importorskip("transformers")
    small = {"conv_dim": [8] * 7, "hidden_size": 16, "num_attention_heads": 1, "intermediate_size": 16}
    network = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(num_hidden_layers=3, **small))
    network.save_pretrained(tmp_path / "network")
    settings = QUICK | {"guide_share": 0, "layout_shares": [0.5, 0.5, 0], "loss": {"speech_features": 1}}
    settings |= {"speech_model": str(tmp_path / "network"), "speech_model_start": 2}
    trainer = train(tmp_path / "run", data, settings)
    lines = map(json.loads, (tmp_path / "run" / monitor.LOG_NAME).read_text().splitlines())
    # Steps 1, 3, 5 and 6 are mono, and the first of them comes too early.
    assert [line["step"] for line in lines if line.get("loss/speech_features", 0) > 0] == [3, 5, 6]

    voice = torch.from_numpy(speech(0.5))[None]
    near, far = (trainer.objective.speech_features(voice.lerp(voice.flip(-1), x), voice) for x in (0.05, 1))
    assert 0 < near < far / 2
    source, decoded = (torch.cat([0.1 * other, voice], 1) for other in (voice.flip(-1), voice.roll(999)))
    assert trainer.objective.speech_features(decoded, source) == 0  # Only the loudest speaker is heard.


@pytest.mark.parametrize("native", [False, True])
def test_a_step_uses_bfloat16_only_where_the_cpu_has_it(data, tmp_path, monkeypatch, native):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            dtypes.update(x.dtype for x in args if isinstance(x, torch.Tensor))
            return function(*args, **kwargs or {})

    dtypes = set()
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    settings = QUICK | ADVERSARIAL | {"guide_share": 0}
    with open_run(tmp_path, data, settings=settings, device="cpu") as trainer, Watching():
        next(trainer.steps())
    assert (torch.bfloat16 in dtypes) == native


def test_tensorboard_gets_losses_scores_usage_and_audio(data, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(tmp_path, data, QUICK | {"steps": 2}, validation=data / "speech")
    tags = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()
    assert {"loss/total", "si_sdr/5.1", "distinct_tokens_per_frame/25"} < set(tags["scalars"])
    assert "stereo/decoded" in tags["audio"]


def test_two_processes_stop_together_with_equal_weights(data, tmp_path):
    script, settings = tmp_path / "rank.py", QUICK | ADVERSARIAL | {"other_rates": 0.7}
    script.write_text(
        "from pathlib import Path\n"
        "from vcnac.model.weights import save_model\n"
        "from vcnac.train import monitor\n"
        "from vcnac.train.run import open_run\n"
        "monitor.CLIPS = monitor.SECONDS = 1\n"
        f"run, settings = Path({str(tmp_path)!r}), {settings!r}\n"
        f"with open_run(run, Path({str(data)!r}), settings=settings, device='cpu') as trainer:\n"
        "    for _ in trainer.steps():\n"
        "        if trainer.step == 3 and trainer.group.rank == 1:\n"
        "            trainer.stop()\n"
        "    assert trainer.group.size == 2 and trainer.step == 4\n"
        "    save_model(trainer.model, run / f'rank-{trainer.group.rank}')\n"
    )
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    subprocess.run([*torchrun, f"--master-port={free_port()}", script], check=True, timeout=240)
    assert len({(tmp_path / name).read_bytes() for name in ("rank-0", "rank-1", "model.safetensors")}) == 1


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_the_command_leaves_a_model_that_codes(data, tmp_path, capsys):
    settings = tmp_path / "settings.toml"
    settings.write_bytes(as_toml(QUICK))
    line = f"train --preset default --data {data} --out {tmp_path}/run --config {settings}"
    assert "step 1 of 2" in command(f"{line} --steps 2", capsys)
    assert round_trip(vcnac.load(tmp_path / "run"), film(0.2)).shape == (6, 9600)
    assert "carrying on from step 2" in command(f"{line} --steps 3", capsys)

    assert "other settings for the starting model" in command(f"{line} --from shipped", capsys, status=1)
    (tmp_path / "run/model.safetensors").unlink()
    command(f"{line} --steps 3", capsys)
    assert vcnac.load(tmp_path / "run").model.config == TINY

    settings.write_text("frames = 5")
    assert "other settings for frames" in command(line, capsys, status=1)


def test_fine_tuning_starts_from_codec_weights_alone_and_says_so(data, tiny_model, tmp_path, caplog):
    caplog.set_level("INFO", "vcnac")
    trainer = train(tmp_path, data, ADVERSARIAL, steps=0, start=tiny_model)
    expected = vcnac.load(tiny_model).model.state_dict()
    assert all(torch.equal(tensor, expected[name]) for name, tensor in trainer.model.state_dict().items())
    assert trainer.config.guide_share == 0 and "discriminators start afresh" in caplog.text


@pytest.mark.parametrize("fault", ["non-finite loss", "full disk"])
def test_a_fault_leaves_the_last_checkpoint_alone(data, tmp_path, monkeypatch, fault):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_run(tmp_path, data, settings=QUICK | {"steps": 100, "guide_share": 1}) as trainer:
        steps = trainer.steps()
        list(islice(steps, 3))
        saved = {path: path.read_bytes() for path in tmp_path.glob("*.safetensors")}
        if fault == "full disk":
            monkeypatch.setattr("os.fsync", full)
        else:
            trainer.model.stream_decoder.ripple_head.bias.data.fill_(float("nan"))
        with pytest.raises((ValueError, OSError), match=r"not finite|No space"):
            list(steps)
    assert len(saved) == 2 and all(path.read_bytes() == content for path, content in saved.items())


def test_a_missing_checkpoint_is_an_error_not_a_fresh_start(data, tiny_model):
    with pytest.raises(ValueError, match="no checkpoint"):
        train(tiny_model.parent, data, {})


@pytest.mark.parametrize(
    ("options", "toml", "message"),
    [
        ("--data {tmp}/nowhere", "", "nowhere does not exist"),
        ("--data {tmp}", "", "no audio files in"),
        ("--data {data} --preset huge", "", "no preset 'huge'"),
        ("--data {data} --steps 0", "", "'steps' is wrong. Expected int >= 1"),
        ("--data {data} --config {toml}", "[loss]\nmell = 1", "unknown setting 'loss.mell'"),
        ("--data {data} --config {toml}", "frames = 'ten'", "'frames' is wrong. Expected int, got str"),
        ("--data {data} --config {toml}", "loss.mel = nan", "'loss.mel' is wrong"),
        ("--data {data} --config {toml}", "model.lookup = 1", "'model.lookup' is wrong. Expected int >= 2"),
        ("--data {data} --config {toml}", "loss = 1", "'loss' is wrong"),
        ("--data {data} --config {toml}", "batch_clips = [1, 0, 1]", "'batch_clips[1]' is wrong"),
        ("--data {data} --config {toml}", "betas = [0.9]", "'betas' is wrong. Expected array of length 2"),
        ("--data {data} --config {toml}", "model.width = 36", "error: setting 'width' must be a multiple"),
        ("--data {data} --config {toml}", "frames = ", "not a UTF-8 TOML file"),
        ("--data {toml}", "[[source]]\npath = '.'\nkind = 'song'", "speech, music, effects"),
    ],
)
def test_mistakes_fail_at_once_by_name(data, tmp_path, capsys, options, toml, message):
    (tmp_path / "t.toml").write_text(toml)
    options = options.format(tmp=tmp_path, data=data, toml=tmp_path / "t.toml")
    error = command(f"train --out {tmp_path}/run {options}", capsys, status=1)
    assert message in error and error.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_sources_come_from_folder_names_or_a_toml_file(data, tmp_path):
    assert {source.kind for source in find_sources(data)} == {"speech", "music", "effects"}
    assert [source.kind for source in find_sources(data / "speech")] == ["any"]
    (tmp_path / "d.toml").write_text(f"[[source]]\npath = '{data}'\nkind = 'music'\nexclude = ['speech/*']")
    (source,) = find_sources(tmp_path / "d.toml")
    assert (source.kind, [file.stem for file in source.files]) == ("music", ["b", "c"])


def test_an_unreadable_file_is_named_and_skipped(tmp_path, caplog):
    write_audio(tmp_path / "good.wav", film(0.5), RATE, SURROUND)
    (tmp_path / "bad.wav").write_text("not audio")
    (tmp_path / "link.wav").symlink_to("gone.wav")
    corpus = Corpus(find_sources(tmp_path), tmp_path / "cache")
    assert "bad.wav" in caplog.text and "link.wav" in caplog.text
    assert Mixer(corpus, 4800, 0).clip(STEREO).any()


def test_a_warning_about_a_file_is_passed_on(tmp_path, caplog):
    write_audio(tmp_path / "crashed.wav", speech(0.5), RATE, MONO)
    header, _, rest = (tmp_path / "crashed.wav").read_bytes().partition(b"data")
    sizes = [size.to_bytes(4, "little") for size in (len(header) + 400, 400)]
    (tmp_path / "crashed.wav").write_bytes(b"RIFF" + sizes[0] + header[8:] + b"data" + sizes[1] + rest[4:])
    Corpus(find_sources(tmp_path), tmp_path / "cache")
    assert "crashed.wav: it holds more audio than its header states" in caplog.text


@pytest.mark.parametrize("shard_bytes", [1, 2**29])
def test_only_new_files_are_decoded_and_the_clips_are_a_fresh_cache_s(tmp_path, monkeypatch, shard_bytes):
    monkeypatch.setattr(cache, "SHARD_BYTES", shard_bytes)
    folder, grown, opened = tmp_path / "data", tmp_path / "grown", []
    folder.mkdir()
    for name, seconds in (("b", 0.2), ("c", 0.3), ("d", 0.4)):
        write_audio(folder / f"{name}.wav", speech(seconds), RATE, MONO)
    Corpus(find_sources(folder), grown)
    assert len(list(grown.glob("*.pcm"))) == (3 if shard_bytes == 1 else 1)
    write_audio(folder / "a.wav", music(0.2), RATE, STEREO)
    write_audio(folder / "c.wav", music(0.5), RATE, STEREO)
    fresh = Corpus(find_sources(folder), tmp_path / "fresh")
    monkeypatch.setattr(cache, "AudioReader", lambda file: opened.append(file.name) or AudioReader(file))
    for _ in range(2):
        corpus = Corpus(find_sources(folder), grown)
        assert opened == ["a.wav", "c.wav"]
        assert np.array_equal(*(Mixer(one, 2 * RATE, 0).clip(SURROUND) for one in (corpus, fresh)))


def test_a_run_s_cache_drops_moved_data_and_nothing_else(data, tmp_path):
    folder, run = shutil.copytree(data, tmp_path / "data"), tmp_path / "run"
    train(run, folder, QUICK, steps=0)
    (before,) = run.glob("audio/*.pcm")
    size, foreign = before.stat().st_size, run / "audio/mine.pcm"
    foreign.touch()
    train(run, folder.rename(tmp_path / "moved"), QUICK, steps=0)
    assert foreign.exists() and not before.exists()
    assert sum(path.stat().st_size for path in run.glob("audio/*.pcm")) == size


def test_real_surround_is_trained_on_as_it_is(tmp_path):
    gains = np.array([[1], [2], [3], [4], [5], [6]], np.float32) / 6
    write_audio(tmp_path / "film.wav", gains * speech(1), RATE, SURROUND)
    mixer = Mixer(Corpus(find_sources(tmp_path), tmp_path / "cache"), 9600, 0)
    levels = decibels([mixer.clip(SURROUND) for _ in range(30)], -1) - 20 * np.log10(gains[:, 0])
    assert 5 < (np.ptp(levels, axis=1) < 0.5).sum() < 25


def test_mixes_have_quiet_rears_silent_channels_and_lone_sources(data, tmp_path):
    mixer = Mixer(Corpus(find_sources(data), tmp_path), 9600, 0)
    mixes = np.stack([mixer.clip(SURROUND) for _ in range(300)])
    assert np.isfinite(mixes).all() and np.abs(mixes).max() < 1.01
    used = mixes.any(-1)
    assert used.any(1).all()
    assert set(used[used.sum(1) == 1].argmax(1)) == set(range(6))
    full = mixes[used.all(1)]
    rears = decibels(full[:, 4:], (1, 2)) - decibels(full[:, :2], (1, 2))
    assert -29 < np.median(rears) < -12
    spectrum = np.abs(np.fft.rfft(full[:, 3])) ** 2
    assert np.median(spectrum[:, 30:].sum(1) / spectrum.sum(1)) < 1e-4  # above 150 Hz


def test_mix_writes_surround_files_and_replaces_none(data, tmp_path, capsys):
    line = f"mix --data {data} --out {tmp_path} --count 2 --seconds 0.5"
    command(line, capsys)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mix-0000.wav", "mix-0001.wav"]
    audio, rate, layout = read_audio(tmp_path / "mix-0001.wav")
    assert (audio.shape, rate, layout) == ((6, 24000), 48000, SURROUND)
    assert "--force" in command(line, capsys, status=1)
    command(f"{line} --force", capsys)
    assert np.array_equal(read_audio(tmp_path / "mix-0001.wav")[0], audio)


def test_mix_spares_a_file_that_another_run_wrote_meanwhile(data, tmp_path):
    mixes = write_mixes(find_sources(data), tmp_path, 2, 0.1, 0, force=False)
    next(mixes)
    (tmp_path / "mix-0001.wav").write_text("theirs")
    with pytest.raises(FileExistsError):
        next(mixes)
    assert (tmp_path / "mix-0001.wav").read_text() == "theirs"


@pytest.mark.parametrize("audio", [music(0.17), film(0.17)], ids=["stereo", "5.1"])
def test_every_loss_term_has_a_gradient(audio):
    model = OpenLoopModel(TINY)
    terms = Objective(model, TrainConfig(mixed_precision=False))(
        TrainingBatch(torch.from_numpy(audio)[None])
    ).terms
    assert {"distance", "mid_side", "downmix", "code_length", "panning"} < terms.keys()
    for name, term in terms.items():
        gradients = torch.autograd.grad(term, list(model.parameters()), retain_graph=True, allow_unused=True)
        assert any(gradient is not None and gradient.any() for gradient in gradients), name


def test_the_hand_written_mel_gradient_is_autograds():
    mel, audio = MelPower(64, 8, torch.float32), torch.randn(2, 300, requires_grad=True)
    plain = torch.fft.rfft(audio.unfold(-1, 64, 32) * mel.window).abs().square() @ mel.averages
    weights = torch.randn_like(plain)
    expected, got = (torch.autograd.grad((power * weights).sum(), audio)[0] for power in (plain, mel(audio)))
    assert torch.allclose(mel(audio), plain, atol=1e-5) and torch.allclose(got, expected, atol=1e-5)


def test_muon_takes_the_steps_of_pytorch_s():
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in ((30, 20), (30, 20), (8, 16))]
    ours, theirs = ([torch.nn.Parameter(start.clone()) for start in starts] for _ in range(2))
    batched = Muon(ours, weight_decay=0.05)
    batched.param_groups[0]["lr"] = 0.01
    reference = torch.optim.Muon(theirs, 0.01, 0.05, 0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        batched.step()
        reference.step()
    for start, one, other in zip(starts, ours, theirs, strict=True):
        assert (one - other).norm() < 0.05 * (other - start).norm()
