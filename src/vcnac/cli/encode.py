"""`vcnac encode`."""

from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from io import BufferedReader
from pathlib import Path
from typing import Annotated, BinaryIO

from typer import Argument, Option

from vcnac.cli.messages import FORCE_ADVICE, Advice, advising
from vcnac.cli.options import (
    PIPE,
    Bitrate,
    Codebooks,
    Device,
    Downmix,
    Effort,
    Force,
    Model,
    Output,
    Quiet,
    SourceLayout,
    Vbr,
    for_each_track,
    plan,
)
from vcnac.dsp.rates import DEFAULT_EFFORT, Rate, check_effort


def encode(
    sources: Annotated[
        list[Path], Argument(metavar="IN...", help="Audio files, films, folders, or - for stdin.")
    ],
    output: Output = None,
    bitrate: Bitrate = None,
    codebooks: Codebooks = None,
    vbr: Vbr = False,
    effort: Effort = DEFAULT_EFFORT,
    track: Annotated[
        str | None, Option(metavar="N|all", help="Which audio track, counting from 1. Else IN's default one.")
    ] = None,
    layout: SourceLayout = None,
    downmix: Downmix = None,
    film_order: Annotated[bool, Option("--film-order", help="IN holds L C R Ls Rs LFE.")] = False,
    stems: Annotated[
        bool, Option("--stems", help="IN is a folder of six mono files, like mix.Ls.wav.")
    ] = False,
    no_tags: Annotated[
        bool, Option("--no-tags", help="Leave out tags, pictures, chapters and the like.")
    ] = False,
    recover: Annotated[bool, Option("--recover", help="Encode what can be read of a damaged input.")] = False,
    update: Annotated[bool, Option("--update", "-u", help="Encode only what is new or changed.")] = False,
    model: Model = None,
    device: Device = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Encode audio to .vcn.

    \b
    vcnac encode song.flac
    vcnac encode film.mkv --track 2 --bitrate 12 -o film.vcn
    vcnac encode recordings/ -o coded/ --update
    """
    from vcnac.audio.demuxing import is_audio
    from vcnac.audio.reader import ReadOptions
    from vcnac.cli.jobs import run
    from vcnac.cli.process import load_codec
    from vcnac.container import TagsTooLargeError
    from vcnac.errors import DamagedFileError
    from vcnac.files import Progress, Report, encode_file
    from vcnac.files.job import is_stored
    from vcnac.files.origin import UnrelatedOutputError, is_up_to_date, origin_of
    from vcnac.layouts import ChannelCountError, layout_named
    from vcnac.layouts.mixing import UnknownChannelsError
    from vcnac.storage.paths import OutputExistsError, check_outputs

    rate = Rate(bitrate, codebooks, vbr)
    check_effort(effort)
    if track not in (None, "all") and not track.isdecimal():
        raise ValueError(f"the track must be a number or all, not {track!r}")
    options = ReadOptions(
        track=None if track in (None, "all") else int(track),
        layout=layout,
        downmix=layout_named(downmix) if downmix else None,
        film_order=film_order,
        recover=recover,
    )
    if stems and (not all(source.is_dir() for source in sources) or options != ReadOptions() or track):
        raise ValueError("--stems takes a folder of six mono files, and no other option about reading")
    jobs, passed_over = plan(sources, output, None if stems else is_audio, "audio", ".vcn")
    tracks = for_each_track(jobs) if track == "all" else dict.fromkeys(jobs, options.track)
    if update and not all(path != PIPE and is_stored(path) for job in jobs for path in job):
        raise ValueError("--update takes files and writes files, not pipes")
    files = [job for job in tracks if job[1] != PIPE]
    with advising({OutputExistsError: f"--update codes only what is new or changed, {FORCE_ADVICE}"}):
        check_outputs(files, force or update)
    codec = load_codec(model, device)
    advice: Advice = {
        DamagedFileError: "--recover encodes what can be read",
        ChannelCountError: "--layout names the channels, --downmix mixes them",
        UnknownChannelsError: "--layout discrete codes the channels as they are",
        TagsTooLargeError: "--no-tags leaves them out",
        UnrelatedOutputError: FORCE_ADVICE,
    }
    track_of = {target: number for (_, target), number in tracks.items()}

    def work(source: Path | BufferedReader, target: Path | BinaryIO, progress: Progress) -> Report | None:
        reading = replace(options, track=track_of[target]) if isinstance(target, Path) else options
        origin, may_replace = None, force
        if isinstance(source, Path) and isinstance(target, Path) and is_stored(source) and is_stored(target):
            coding = {"model": codec.model_id, "effort": effort, "no_tags": no_tags, **vars(rate)}
            origin = origin_of(source, target, coding | vars(replace(reading, recover=False)))
            if update and target.exists():
                with suppress(UnrelatedOutputError) if force else nullcontext():
                    if is_up_to_date(target, origin):
                        return None
                may_replace = True
        return encode_file(
            codec,
            source,
            target,
            options=reading,
            keep_tags=not no_tags,
            progress=progress,
            effort=effort,
            replace=may_replace,
            origin=origin,
            **asdict(rate),
        )

    run(list(tracks), work, quiet, advice, passed_over)
