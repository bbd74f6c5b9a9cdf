"""`vcnac tokenize`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from vcnac.cli.messages import advising, say, warn
from vcnac.cli.options import (
    EFFORT_HELP,
    Codebooks,
    Device,
    Downmix,
    Model,
    Quiet,
    SourceLayout,
    Vbr,
)
from vcnac.dsp.rates import DEFAULT_EFFORT, Rate


def tokenize(
    corpus: Annotated[Path, Argument(metavar="DIR", help="A folder of audio, at any depth.")],
    store: Annotated[Path, Option("--output", "-o", metavar="STORE", help="The folder of Parquet shards.")],
    bitrate: Annotated[
        float | None, Option(metavar="KBPS", help="kbit/s, for each group of channels.  [default: 7.85]")
    ] = None,
    codebooks: Codebooks = None,
    vbr: Vbr = False,
    effort: Annotated[
        int | None, Option(metavar="N", help=f"{EFFORT_HELP}  [default: {DEFAULT_EFFORT}]")
    ] = None,
    track: Annotated[
        int | None,
        Option(metavar="N", help="Which audio track, counting from 1. Else each file's default one."),
    ] = None,
    layout: SourceLayout = None,
    downmix: Downmix = None,
    recover: Annotated[
        bool | None, Option("--recover/--no-recover", help="Code what can be read of a damaged file.")
    ] = None,
    prune: Annotated[bool, Option("--prune", help="Drop the clips whose file is no longer in DIR.")] = False,
    force: Annotated[
        bool, Option("--force", "-f", help="The corpus has moved to DIR, which may replace and prune clips.")
    ] = False,
    model: Model = None,
    device: Device = None,
    quiet: Quiet = False,
) -> None:
    """Turn a folder of audio into a store of tokens. A rerun does what is left, with the store's settings.

    \b
    vcnac tokenize audio/ -o store/
    torchrun --nproc-per-node 8 -m vcnac tokenize audio/ -o store/
    """
    codebooks = codebooks if bitrate is None else Rate(bitrate, codebooks).codebooks_for(1)

    from tqdm import tqdm

    from vcnac.cli.process import load_codec, loading_for_good
    from vcnac.errors import naming, needs_extra
    from vcnac.model.shipped import earlier_path, model_path

    with needs_extra("tokens"), loading_for_good():
        from vcnac.tokens.planning import OtherCorpusError
        from vcnac.tokens.reading import Failure
        from vcnac.tokens.settings import Request
        from vcnac.tokens.shards import stored_origin
        from vcnac.tokens.tokeniser import FAILURES, tokenize_folder
    from vcnac.runtime.processes import process_group

    request = Request(codebooks, vbr or None, layout, downmix, track, effort, recover)
    with process_group(device) as group:
        codec, started = load_codec(model, str(group.device)), time.perf_counter()
        if origin := group.from_leader(lambda: stored_origin(store)):
            with naming(store):
                if not model or earlier_path(model_path(model), origin.model_id):
                    codec = codec.for_model(origin.model_id)
        quiet = quiet or not group.leads
        with tqdm(unit="file", leave=False, disable=quiet or None) as bar:

            def progress(done: int, total: int, failures: list[Failure]) -> None:
                for path, reason in failures:
                    bar.clear()
                    say(f"vcnac: error: {corpus / path}: {reason}")
                bar.total = total
                bar.update(done - bar.n)

            def note(path: Path, warning: str) -> None:
                bar.clear()
                warn(path, warning)

            with advising({OtherCorpusError: "use another store, or --force if the corpus has moved"}):
                outcome = tokenize_folder(codec, corpus, store, request, prune, progress, force, group, note)
    if not group.leads:
        return  # The leader speaks for the job, in its exit status too.
    if outcome.missing and not prune:
        say(f"vcnac: warning: stored clips no longer in {corpus}: {outcome.missing}; --prune drops them")
    if not quiet:
        speed = outcome.seconds / (time.perf_counter() - started)
        say(
            f"{store}: {outcome.added} added, {outcome.replaced} replaced"
            f" ({outcome.seconds:.1f} s, {speed:.1f}x real time), {outcome.unchanged} unchanged"
            + (f", {outcome.missing} dropped" if prune else "")
            + (f", {len(outcome.failures)} failed (see {store / FAILURES})" if outcome.failures else "")
            + (f"; {outcome.passed_over} passed over as not audio" if outcome.passed_over else "")
        )
    if outcome.failures:
        raise Exit(1)
