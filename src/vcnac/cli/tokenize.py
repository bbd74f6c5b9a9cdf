"""`vcnac tokenize`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from vcnac.cli.messages import say
from vcnac.cli.options import Device, Model, Quiet
from vcnac.rates import DEFAULT_CODEBOOKS, DEFAULT_EFFORT, codebooks_for


def tokenize(
    corpus: Annotated[Path, Argument(metavar="DIR", help="A folder of audio, at any depth.")],
    store: Annotated[Path, Option("--output", "-o", metavar="STORE", help="The folder of Parquet shards.")],
    bitrate: Annotated[
        float | None, Option(metavar="KBPS", help="kbit/s, over all channels.  [default: 7.85]")
    ] = None,
    codebooks: Annotated[
        int | None, Option(metavar="N", help="Instead of --bitrate: tokens a frame.")
    ] = None,
    effort: Annotated[
        int, Option(metavar="N", help="1 to 32: more is slower and a little better.")
    ] = DEFAULT_EFFORT,
    prune: Annotated[bool, Option("--prune", help="Drop the clips whose file is no longer in DIR.")] = False,
    model: Model = None,
    device: Device = None,
    quiet: Quiet = False,
) -> None:
    """Turn a folder of audio into a store of tokens. A rerun does only what is left.

    \b
    vcnac tokenize audio/ -o store/
    torchrun --nproc-per-node 8 -m vcnac tokenize audio/ -o store/
    """
    if bitrate is not None and codebooks is not None:
        raise ValueError("give either --bitrate or --codebooks, not both")
    if codebooks is None:
        codebooks = DEFAULT_CODEBOOKS if bitrate is None else codebooks_for(bitrate)

    from tqdm import tqdm

    import vcnac
    from vcnac.evaluate.extras import needs_extra

    with needs_extra("tokens"):
        from vcnac.tokens.reading import Failure
        from vcnac.tokens.tokeniser import FAILURES, tokenize_folder
    from vcnac.train.team import joined_team

    with joined_team(device) as team:
        codec, started = vcnac.load(model, device=team.device), time.perf_counter()
        quiet = quiet or not team.leads
        with tqdm(unit="file", leave=False, disable=quiet or None) as bar:

            def progress(done: int, total: int, failures: list[Failure]) -> None:
                for path, reason in failures:
                    bar.clear()
                    say(f"vcnac: error: {corpus / path}: {reason}")
                bar.total = total
                bar.update(done - bar.n)

            outcome = tokenize_folder(codec, corpus, store, codebooks, effort, prune, progress)
    if not team.leads:
        return  # The leader speaks for the job, in its exit status too.
    if outcome.missing and not prune:
        say(f"vcnac: warning: stored clips no longer in {corpus}: {outcome.missing}; --prune drops them")
    if not quiet:
        speed = outcome.seconds / (time.perf_counter() - started)
        say(
            f"{store}: {outcome.added} added ({outcome.seconds:.1f} s, {speed:.1f}x real time),"
            f" {outcome.unchanged} unchanged"
            + (f", {outcome.missing} dropped" if prune else "")
            + (f", {len(outcome.failures)} failed (see {store / FAILURES})" if outcome.failures else "")
        )
    if outcome.failures:
        raise Exit(1)
