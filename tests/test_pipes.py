import io
import os
import zipfile

from vcnac.storage.paths import can_seek


def test_a_pipe_that_claims_to_seek_as_on_windows_is_still_a_pipe(tmp_path):
    class WindowsPipe(io.FileIO):
        def seekable(self):
            return True

    reading, writing = os.pipe()
    with WindowsPipe(reading) as source, WindowsPipe(writing, "w") as target:
        assert not can_seek(io.BufferedReader(source)) and not can_seek(target)


def test_files_can_seek_on_disk_in_memory_and_in_an_archive(tmp_path):
    with (tmp_path / "a.zip").open("w+b") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", "words")
        assert can_seek(file) and can_seek(io.BytesIO()) and can_seek(archive.open("a"))
