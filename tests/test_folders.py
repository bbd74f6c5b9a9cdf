import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import exit_status

from vcnac.audio import find_audio


def touch(folder, names):
    for path in (folder / name for name in names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def found(folder):
    return [path.relative_to(folder).as_posix() for path in find_audio(folder)]


def test_links_are_followed_but_never_in_a_circle(tmp_path):
    touch(tmp_path, "d/a.wav disk/b.wav beside.wav")
    links = {"d/in": "disk", "disk/back": "d", "d/up": ".", "d/lost.wav": "absent", "d/self": "d/self"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(tmp_path / target)
    assert found(tmp_path / "d") == ["a.wav", "in/b.wav", "lost.wav"]


def test_hidden_folders_are_skipped_unless_named(tmp_path):
    touch(tmp_path, "a.wav .Trash/x.wav")
    assert (found(tmp_path), found(tmp_path / ".Trash")) == (["a.wav"], ["x.wav"])


def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch):
    def iterdir(folder, listed=Path.iterdir):  # Permissions would not stop root.
        if folder.name == "private":
            raise PermissionError(13, "Permission denied", str(folder))
        return listed(folder)

    touch(tmp_path, "a.wav private/b.wav")
    monkeypatch.setattr(Path, "iterdir", iterdir)
    with pytest.raises(PermissionError, match="private"):
        find_audio(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="it knows Linux's longest path")
def test_an_entry_that_cannot_be_examined_is_an_error(tmp_path, monkeypatch):
    deep = Path(*["d" * 249] * 16)  # Permissions would not stop root, but a path of over 4,095 bytes does.
    monkeypatch.chdir(tmp_path)
    touch(deep, "a.wav")
    with chdir(deep):
        touch(Path(), f"{'e' * 249}/b.wav")
    with pytest.raises(OSError, match="too long"):
        find_audio(deep)


def test_broadcast_and_camera_files_are_found(tmp_path):
    names = "a.3gp a.flv a.mpeg a.mpg a.mts a.mxf a.ogv a.ts a.tta a.vob a.wmv"
    touch(tmp_path, names)
    assert found(tmp_path) == names.split()


@pytest.mark.parametrize(("command", "done"), [("encode", "2 of 2 files done"), ("tokenize", "2 added")])
def test_a_folder_run_codes_all_audio_and_counts_the_rest(tmp_path, capfd, command, done):
    touch(tmp_path, "in/notes.txt in/list.md in/.hidden")
    for name, kind in (("a.sph", "NIST"), ("b.voc", "VOC")):
        soundfile.write(tmp_path / "in" / name, np.full(800, 0.1), 8000, format=kind)
    assert exit_status(command, tmp_path / "in", "-o", tmp_path / "out") == 0
    closing = capfd.readouterr().err.splitlines()[-1]
    assert done in closing and closing.endswith("2 passed over as not audio")
