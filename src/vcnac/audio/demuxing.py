"""Opens a file or a pipe with FFmpeg, in the way that gets all of its audio, and promptly."""

from collections.abc import Generator, Iterator
from contextlib import nullcontext
from io import BufferedReader
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import av
from av.container import InputContainer

from vcnac.audio.chains import Link, Window, find_links, spans
from vcnac.audio.integrity import check_signature, is_endless_wav, is_wav
from vcnac.storage.pipes import can_seek

# Left alone, FFmpeg studies 5 s of a WAV stream before giving any, though the header says it all.
_LIVE_WAV_OPTIONS = {"analyzeduration": "100000", "max_probe_packets": "4"}
# Tags need not be UTF-8. PyAV 19, which Python 3.11 cannot have, keeps their bytes unasked.
_TAG_BYTES: dict[str, Any] = {"metadata_errors": "surrogateescape"} if av.__version__ < "19" else {}


def open_parts(source: Path | BufferedReader) -> Generator[InputContainer, None, None]:
    """The input as one container, or as one for each link of a chained Ogg or of joined MP3 files.

    FFmpeg would decode every link with the first one's settings, which can give noise, and a tag as audio.
    """
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        start = file.peek(4)
        check_signature(start)
        options = dict(_LIVE_WAV_OPTIONS) if is_wav(start) and not can_seek(file) else {}
        if is_endless_wav(start):
            options["ignore_length"] = "1"
        for media in _media(source, file, find_links(file, start)):
            with av.open(media, "r", container_options=options, **_TAG_BYTES) as part:
                yield part


def _media(
    source: Path | BufferedReader, file: BufferedReader, links: Iterator[Link] | None
) -> Iterator[object]:
    """Seekable if the source is, so that FFmpeg can find the length that each link states."""
    if isinstance(source, Path) and source.is_file():
        name = source.absolute()  # FFmpeg would take the start of "take:1.wav" for a protocol.
        if links:
            yield from (f"subfile,,start,{start},end,{end},,:{name}" for start, end in spans(links))
        else:
            yield str(name)
    elif links:
        yield from (Window(file, *span) for span in spans(links, file.tell())) if can_seek(file) else links
    else:
        # `read1` hands over what a pipe holds, without waiting for a full buffer.
        yield file if can_seek(file) else SimpleNamespace(read=file.read1)
