"""The manual's examples run as written."""

import re
import shlex
from pathlib import Path

import pytest
from commands import exit_status

from vcnac.audio import read_audio
from vcnac.storage.settings import read_toml, updated
from vcnac.train.config import preset_named

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_python_examples(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["decoded"].shape == names["audio"].shape
    assert page == "README.md" or Path("music.flac").read_bytes().startswith(b"fLaC")


def test_the_live_link_examples():
    pytest.importorskip("onnxruntime")
    names = {}
    exec("\n".join(blocks("docs/live.md", "python")), names)
    assert names["first"].shape == names["third"].shape != (1, 0)


def test_the_first_command_codes_a_recording_and_back():
    commands = [shlex.split(part) for part in blocks("README.md", "sh")[0].split("&&")]
    for command in (words[1:] for words in commands if words[0] == "vcnac"):
        assert exit_status(*command) == 0
    assert read_audio("music.wav")[0].shape == read_audio("examples/music.flac")[0].shape


def test_every_recipe_holds_valid_settings():
    recipes = [path for path in ROOT.glob("recipes/**/*.toml") if not path.stem.endswith("-data")]
    presets = ["v2" if path.stem.startswith("v2") else "default" for path in recipes]
    configs = set(map(updated, map(preset_named, presets), map(read_toml, recipes)))
    assert len(configs) == len(recipes) > 5
