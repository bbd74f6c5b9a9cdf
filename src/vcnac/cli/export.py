"""`vcnac export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vcnac.cli.messages import say
from vcnac.cli.options import Bitrate, Codebooks, Force, Model, Quiet
from vcnac.cli.process import stopping_cleanly
from vcnac.dsp.rates import Rate


def export(
    folder: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the graphs.")],
    layouts: Annotated[
        list[str] | None,
        Option("--layout", metavar="mono|stereo|5.1", help="May be repeated.  [default: all three]"),
    ] = None,
    kinds: Annotated[
        list[str] | None,
        Option(
            "--only",
            metavar="KIND",
            help="encoder, decoder, stream-encoder or stream-decoder. May be repeated.  [default: all four]",
        ),
    ] = None,
    bitrate: Bitrate = None,
    codebooks: Codebooks = None,
    model: Model = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Write the encoder and the decoder as ONNX graphs, for whole clips and for streams.

    \b
    vcnac export -o onnx/
    vcnac export -o onnx/ --layout stereo --bitrate 12
    vcnac export -o onnx/ --only stream-decoder
    """
    import vcnac
    from vcnac.errors import needs_extra
    from vcnac.layouts import MONO, STEREO, SURROUND
    from vcnac.storage.paths import check_replaceable

    count = Rate(bitrate, codebooks).codebooks_for(1)
    known = {layout.name: layout for layout in (MONO, STEREO, SURROUND)}
    if unknown := [name for name in layouts or () if name not in known]:
        raise ValueError(f"--layout must be mono, stereo or 5.1, not {unknown[0]!r}")
    with needs_extra("onnx"):
        from vcnac.export.folder import file_names, planned_graphs, write_graphs
        from vcnac.export.graphs import KINDS
    if unknown := [name for name in kinds or () if name not in KINDS]:
        raise ValueError(f"--only must be one of {', '.join(KINDS)}, not {unknown[0]!r}")

    chosen = [layout for name, layout in known.items() if name in (layouts or known)]
    graphs = planned_graphs(vcnac.load(model, device="cpu"), dict.fromkeys(kinds or KINDS), chosen, count)
    check_replaceable([folder / name for name in file_names(graphs)], force)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    with stopping_cleanly(_interrupt):
        write_graphs(graphs, folder, force, lambda status: None if quiet else say(status))
    if not quiet:
        say(f"{folder}: {len(graphs)} graphs, checked against PyTorch")


def _interrupt() -> None:
    raise KeyboardInterrupt  # The check would take any Exception for a graph that does not run.
