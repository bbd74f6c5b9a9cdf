"""`vcnac decode`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vcnac.cli.options import PIPE, Device, Force, Model, Output, Quiet, is_coded, plan


def decode(
    sources: Annotated[list[Path], Argument(metavar="IN...", help=".vcn files, folders, or - for stdin.")],
    output: Output = None,
    layout: Annotated[
        str | None, Option(metavar="NAME", help="Such as mono, stereo or 5.1.  [default: the source's]")
    ] = None,
    sample_rate: Annotated[int | None, Option(metavar="HZ", help="[default: the source's]")] = None,
    file_format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="wav, flac, mp3, opus, ogg or m4a.  [default: by extension, else wav]",
        ),
    ] = None,
    bit_depth: Annotated[
        str | None, Option(metavar="BITS", help="16, 24, 32 or float.  [default: float WAV, 24-bit FLAC]")
    ] = None,
    start: Annotated[float, Option(metavar="SECONDS", help="Where to start.")] = 0,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="[default: to the end]")] = None,
    film_order: Annotated[bool, Option("--film-order", help="Write L C R Ls Rs LFE.")] = False,
    stems: Annotated[bool, Option("--stems", help="Write 5.1 as six mono files, like mix.Ls.wav.")] = False,
    keep_level: Annotated[
        bool, Option("--keep-level", help="Never turn the output down to avoid clipping.")
    ] = False,
    recover: Annotated[
        bool, Option("--recover", help="Decode a damaged file, with silence for what is lost.")
    ] = False,
    model: Model = None,
    device: Device = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Decode .vcn to WAV, FLAC, MP3, Opus or M4A.

    \b
    vcnac decode song.vcn -o song.flac
    vcnac decode film.vcn --layout stereo --start 3600 --duration 10 -o clip.wav
    vcnac decode coded/ -o decoded/
    """
    from vcnac.audio import FileFormat
    from vcnac.cli.jobs import run
    from vcnac.cli.process import load_codec
    from vcnac.errors import DamagedFileError
    from vcnac.files import DecodeOptions, decode_file
    from vcnac.files.stems import stem_paths
    from vcnac.layouts import ChannelCountError
    from vcnac.layouts.labels import FormatLayoutError
    from vcnac.layouts.names import check_layout_name
    from vcnac.storage.paths import check_outputs

    if stems and output and output != "-" and not Path(output).suffix:
        output += "/"
    suffix = f".{FileFormat.named(file_format or 'wav').name}"
    jobs, _ = plan(sources, output, is_coded, ".vcn", suffix)
    if layout:
        check_layout_name(layout)
    options = DecodeOptions(
        file_format=FileFormat.named(file_format or jobs[0][1].suffix or "wav", bit_depth),
        layout=layout,
        sample_rate=sample_rate,
        start=start,
        duration=duration,
        film_order=film_order,
        stems=stems,
        keep_level=keep_level,
        recover=recover,
    )
    files = [job for job in jobs if job[1] != PIPE]
    check_outputs(
        [(coded, stem) for coded, mix in files for stem in stem_paths(mix)] if stems else files, force
    )
    codec = load_codec(model, device)
    run(
        jobs,
        lambda source, target, progress: decode_file(codec, source, target, options, progress, force),
        quiet,
        {
            DamagedFileError: "--recover decodes what is intact",
            ChannelCountError: "add --layout 5.1",
            FormatLayoutError: "add --layout stereo",
        },
    )
