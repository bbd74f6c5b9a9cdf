"""`vcnac export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vcnac.cli.messages import heartbeat, say
from vcnac.cli.options import Bitrate, Codebooks, Force, Model, Quiet
from vcnac.cli.process import stopping_cleanly
from vcnac.dsp.rates import chosen_codebooks


def export(
    folder: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the graphs.")],
    layouts: Annotated[
        list[str] | None,
        Option("--layout", metavar="mono|stereo|5.1", help="May be repeated.  [default: all three]"),
    ] = None,
    bitrate: Bitrate = None,
    codebooks: Codebooks = None,
    model: Model = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Write the encoder and the decoder as ONNX graphs. Each takes a minute or two.

    \b
    vcnac export -o onnx/
    vcnac export -o onnx/ --layout stereo --bitrate 12
    """
    import vcnac
    from vcnac.errors import naming, needs_extra
    from vcnac.layouts import MONO, STEREO, SURROUND
    from vcnac.storage.paths import check_replaceable

    count = chosen_codebooks(bitrate, codebooks)
    known = {layout.name: layout for layout in (MONO, STEREO, SURROUND)}
    if unknown := [name for name in layouts or () if name not in known]:
        raise ValueError(f"--layout must be mono, stereo or 5.1, not {unknown[0]!r}")
    with needs_extra("onnx"):
        from vcnac.files.export import Decoder, Encoder

    codec = vcnac.load(model, device="cpu")
    graphs = {
        folder / f"{kind.__name__.lower()}-{name}.onnx": kind(codec, known[name], count)
        for name in layouts or known
        for kind in (Encoder, Decoder)
    }
    check_replaceable(graphs, force)
    folder.mkdir(parents=True, exist_ok=True)
    with stopping_cleanly(_interrupt), heartbeat() as pulse:
        for number, (path, graph) in enumerate(graphs.items(), 1):
            if not quiet:
                pulse.status = f"exporting {path} ({number} of {len(graphs)})"
                say(pulse.status)
            with naming(path):
                graph.save(path, replace=force)
            if not quiet:
                say(f"{path}: {path.stat().st_size / 2**20:.0f} MiB, checked against PyTorch")


def _interrupt() -> None:
    raise KeyboardInterrupt  # The exporter would take any Exception for a failure, and try another way.
