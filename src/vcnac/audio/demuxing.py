"""Opens a file or a pipe with FFmpeg, in the way that gets all of its audio, and promptly."""

from collections.abc import Generator, Iterator
from contextlib import nullcontext
from io import BufferedReader
from pathlib import Path
from types import SimpleNamespace

import av
from av.container import InputContainer

from vcnac.audio import ogg
from vcnac.audio.integrity import check_signature, is_endless_wav, is_wav

# Left alone, FFmpeg studies 5 s of a WAV stream before giving any, though the header says it all.
_LIVE_WAV_OPTIONS = {"analyzeduration": "100000", "max_probe_packets": "4"}


def open_parts(source: Path | BufferedReader) -> Generator[InputContainer, None, None]:
    """The input as one container, or as one for each link of a chained Ogg.

    FFmpeg would decode every link with the first one's settings, which can give noise.
    """
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        start = file.peek(4)
        check_signature(start)
        options = dict(_LIVE_WAV_OPTIONS) if is_wav(start) and not file.seekable() else {}
        if is_endless_wav(start):
            options["ignore_length"] = "1"
        for media in _media(source, file, start.startswith(ogg.SIGNATURE)):
            with av.open(media, "r", container_options=options, metadata_errors="surrogateescape") as part:
                yield part


def _media(source: Path | BufferedReader, file: BufferedReader, is_ogg: bool) -> Iterator[object]:
    if isinstance(source, Path) and source.is_file():
        name = source.absolute()  # FFmpeg would take the start of "take:1.wav" for a protocol.
        if not is_ogg:
            yield str(name)
            return
        end = 0
        for link in ogg.links(file):  # By name, so that FFmpeg can seek to the length that each states.
            start, end = end, end + sum(map(len, link.pages))
            yield f"subfile,,start,{start},end,{end},,:{name}"
    elif is_ogg:
        yield from ogg.links(file)
    else:
        # `read1` hands over what a pipe holds, without waiting for a full buffer.
        yield file if file.seekable() else SimpleNamespace(read=file.read1)
