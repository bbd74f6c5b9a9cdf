"""The token manual's examples, and the programs in examples/."""

import math
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import safetensors.torch
import torch
from test_docs import ROOT, blocks

from vcnac import Codes
from vcnac.audio import read_audio
from vcnac.cli import main
from vcnac.tokens import TokenStore, write_store

PROGRAM = ROOT / "examples/token_model.py"
LAYOUTS = ["mono", "stereo", "5.1"]

WITHOUT_PYAV = """
import runpy, sys
sys.modules["av"] = None
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(PROGRAM.parent)


def test_the_manual():
    with pytest.raises(SystemExit, match="0"):
        main(blocks("docs/tokens.md", "sh")[0].split()[1:])
    names = {}
    exec("\n".join(blocks("docs/tokens.md", "python")), names)
    assert names["store"].paths == ["music.flac", "speech.flac"]


def test_the_experiment_learns_without_pyav_and_continues_prompts(codec):
    # Only the past tells which of two tokens comes next.
    turns = torch.tensor([[8000, 9000], [1, 2]]).repeat(1, 4)
    clips = [(f"{n}{name}", Codes(turns[:, n:], name)) for name in LAYOUTS for n in (0, 1)]
    write_store("store", clips, codec.model_id)
    arguments = [
        "train",
        "store",
        "store",
        "--steps",
        "3",
        "--batch",
        "3",
        "--save",
        "joint",
        "--device",
        "cpu",
    ]
    command = [sys.executable, "-c", WITHOUT_PYAV, PROGRAM, *arguments]
    tables = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    bits = {name: float(value) for name, value in re.findall(r"\| 5\.1 \| (\w+) \| \S+ \| (\S+)", tables)}
    counted = sum(math.log2((7 + size / 2) / 4) for size in (16384, 4096)) / 2
    assert bits["unigram"] == pytest.approx(counted, abs=0.03)
    assert max(bits["joint"], bits["own"]) < bits["unigram"]

    import_module(PROGRAM.stem).main(["generate", "joint", "store", "--out", "heard", "--device", "cpu"])
    for layout in LAYOUTS:
        audio, rate, found = read_audio(Path("heard", f"5.1-as-{layout}.wav"))
        assert found.name == layout and audio.shape[1] == 5 * rate


def test_the_experiment_mixes_a_store_and_scores_only_what_follows_each_prompt(codec, monkeypatch, capsys):
    program = import_module(PROGRAM.stem)
    for name, value in {"MIX_SECONDS": 1, "FRAMES": 25, "PROMPT_FRAMES": 20}.items():
        monkeypatch.setattr(program, name, value)
    heard = []
    monkeypatch.setattr(
        "vcnac.evaluate.perceptual.distill_mos", lambda _, audio: heard.append(audio) or float(len(heard))
    )
    program.main(["mix", "examples", "store", "--clips", "2", "--codebooks", "2"])
    model = program.TokenModel(2)
    safetensors.torch.save_file(model.state_dict(), "joint", {"model": codec.model_id})
    program.main(["score", "joint", "store"])
    assert "| 2 | 1.50 ± 0.50 | 3.50 ± 0.50 | 5.50 ± 0.50 |" in capsys.readouterr().out
    store = TokenStore("store")
    assert store.layouts == sorted(LAYOUTS * 2)
    true = codec.decode(store[store.layouts.index("mono")])[:, 20 * 1920 :]
    assert torch.allclose(torch.from_numpy(heard[0]), true, atol=1e-3) and (heard[0] != heard[2]).any()


def test_the_model_cannot_see_what_it_predicts():
    model = import_module(PROGRAM.stem).TokenModel(3).eval()
    torch.nn.init.normal_(model.predict.weight)
    columns = torch.randint(4096, (1, 3, 9)).repeat(2, 1, 1)
    columns[1, :, 5] = 4095 - columns[1, :, 5]
    with torch.no_grad():
        first, second = model(columns, torch.tensor([0, 0]))
    assert ((first - second).abs().amax((0, 2)) > 1e-3).tolist() == [False] * 6 + [True] * 3
