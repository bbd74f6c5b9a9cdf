"""Tells which files of a folder hold audio, and how many tracks of it."""

from pathlib import Path

import av

from vcnac.audio.demuxing import open_media
from vcnac.storage.folders import find_files

# A file with such a name is reported if it cannot be read. Any other has to show that it is audio.
_SOUND = "aac ac3 aif aifc aiff amb amr ape au awb bwf caf dts eac3 flac m4a m4b mka mp2 mp3 oga ogg opus"
_SOUND += " rf64 sph tta w64 wav wma wv"
_FILM = "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv"
_AUDIO = f"{_SOUND} {_FILM}".split()
_NOT_WORTH_OPENING = ("csv", "jpeg", "jpg", "json", "npy", "parquet", "png", "tsv", "txt", "vcn")


def find_audio(folder: str | Path) -> list[Path]:
    """Every audio file and film under `folder`, sorted."""
    return find_files(Path(folder), is_audio)[0]


def is_audio(path: Path) -> bool:
    if (suffix := path.suffix[1:].lower()) in _AUDIO or suffix in _NOT_WORTH_OPENING:
        return suffix in _AUDIO
    try:
        with path.open("rb") as file, open_media(file) as container:
            return bool(container.streams.audio) and next(container.decode(audio=0), None) is not None
    except (av.FFmpegError, OSError, ValueError):
        return False


def count_tracks(path: Path) -> int:
    """0 for a file that cannot be read. Reading it will say why."""
    try:
        with open_media(str(path.absolute())) as container:
            return len(container.streams.audio)
    except (av.FFmpegError, ValueError):
        return 0
