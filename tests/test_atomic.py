import os
import stat

import pytest

from vcnac.storage.atomic import atomic_write


def test_the_file_appears_at_the_end_with_ordinary_permissions(tmp_path):
    with atomic_write(tmp_path / "new") as file:
        file.write(b"whole")
        assert not (tmp_path / "new").exists()
    (tmp_path / "plain").write_bytes(b"")
    assert (tmp_path / "new").read_bytes() == b"whole"
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    path = tmp_path / "old"
    path.write_bytes(b"old")
    with pytest.raises(type(failure)), atomic_write(path) as file:
        file.write(b"half")
        raise failure
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_an_error_names_the_output_rather_than_the_temporary_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="wanted"), atomic_write(tmp_path / "absent" / "wanted"):
        pass


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_written_to_rather_than_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as listener:
        with atomic_write(tmp_path / "pipe") as file:
            file.write(b"live")
        assert listener.read() == b"live"
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o666, 0o444], ids=oct)
def test_a_replaced_file_keeps_its_permissions_even_while_it_is_written(tmp_path, mode):
    path = tmp_path / "old"
    path.touch()
    path.chmod(mode)
    with atomic_write(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
        file.write(b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", mode)


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_of_two_writers_that_may_not_replace_the_slower_one_fails(tmp_path, monkeypatch, has_hard_links):
    def refuse(*paths):
        raise PermissionError(1, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    path = tmp_path / "wanted"
    with pytest.raises(FileExistsError, match="wanted"), atomic_write(path, replace=False) as slower:
        slower.write(b"slower")
        with atomic_write(path, replace=False) as faster:
            faster.write(b"faster")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"faster"
