"""`vcnac encode`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vcnac.cli.messages import Advice
from vcnac.cli.options import PIPE, Bitrate, Codebooks, Device, Effort, Force, Model, Output, Quiet
from vcnac.dsp.rates import DEFAULT_EFFORT, Rate, check_effort


def encode(
    source: Annotated[Path, Argument(metavar="IN", help="An audio file or film, a folder, or - for stdin.")],
    output: Output = None,
    bitrate: Bitrate = None,
    codebooks: Codebooks = None,
    vbr: Annotated[
        bool, Option("--vbr", help="Spend the bits where they are needed; the rate is then the average.")
    ] = False,
    effort: Effort = DEFAULT_EFFORT,
    track: Annotated[
        int | None, Option(metavar="N", help="Which audio track, counting from 1. Else IN's default one.")
    ] = None,
    layout: Annotated[
        str | None, Option(metavar="NAME", help="What the channels are, whatever IN says.")
    ] = None,
    downmix: Annotated[
        str | None, Option(metavar="NAME", help="Mix down to mono, stereo or 5.1 first.")
    ] = None,
    film_order: Annotated[bool, Option("--film-order", help="IN holds L C R Ls Rs LFE.")] = False,
    stems: Annotated[
        bool, Option("--stems", help="IN is a folder of six mono files, like mix.Ls.wav.")
    ] = False,
    no_tags: Annotated[bool, Option("--no-tags", help="Leave out the title, artist and other tags.")] = False,
    recover: Annotated[bool, Option("--recover", help="Encode what can be read of a damaged input.")] = False,
    model: Model = None,
    device: Device = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Encode audio to .vcn.

    \b
    vcnac encode song.flac
    vcnac encode film.mkv --track 2 --bitrate 12 -o film.vcn
    vcnac encode recordings/ -o coded/
    """
    from vcnac.audio.reader import ReadOptions
    from vcnac.audio.search import is_audio
    from vcnac.cli.jobs import output_for, plan, run
    from vcnac.cli.startup import load_codec
    from vcnac.container import TagsTooLargeError
    from vcnac.errors import DamagedFileError
    from vcnac.files import encode_file
    from vcnac.layouts import ChannelCountError, layout_named
    from vcnac.layouts.names import check_layout_name
    from vcnac.layouts.sources import UnknownChannelsError
    from vcnac.storage.folders import check_outputs

    Rate(bitrate, codebooks, vbr)  # Refuses a wrong one before any work.
    check_effort(effort)
    if layout:
        check_layout_name(layout)
    options = ReadOptions(
        track=track,
        layout=layout,
        downmix=layout_named(downmix) if downmix else None,
        film_order=film_order,
        recover=recover,
    )
    if stems:
        if not source.is_dir() or options != ReadOptions():
            raise ValueError("--stems takes a folder of six mono files, and no other option about reading")
        jobs, passed_over = [(source, output_for(source, output, ".vcn"))], 0
    else:
        jobs, passed_over = plan(source, output, is_audio, "audio", ".vcn")
    check_outputs([job for job in jobs if job[1] != PIPE], force)
    codec = load_codec(model, device)
    advice: Advice = {
        DamagedFileError: "--recover encodes what can be read",
        ChannelCountError: "--layout names the channels, --downmix mixes them",
        UnknownChannelsError: "--layout discrete codes the channels as they are",
        TagsTooLargeError: "--no-tags leaves them out",
    }
    run(
        jobs,
        lambda source, target, progress: encode_file(
            codec,
            source,
            target,
            codebooks,
            options,
            not no_tags,
            progress,
            effort,
            force,
            bitrate=bitrate,
            vbr=vbr,
        ),
        quiet,
        advice,
        passed_over,
    )
