"""`vcnac eval`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from vcnac.cli.messages import say, warn
from vcnac.cli.options import Device, Model, SourceLayout, Vbr

Against = Annotated[
    list[str] | None,
    Option(
        metavar="SYSTEM",
        help="KIND[:KBPS,...][@WHERE], where KIND is opus, opus-cbr, mimi, encodec, dac, snac, vcnac,"
        " vcnac-vbr or folder; a shipped model, such as v1; or the path of a model or of decoded files."
        " May be repeated.",
    ),
]
Bitrate = Annotated[float | None, Option(metavar="KBPS", help="VCNAC's bitrate.  [default: 7.85]")]


def evaluate(
    inputs: Annotated[Path, Argument(metavar="DIR", help="A folder of audio, or one file.")],
    out: Annotated[Path, Option("--out", "-o", metavar="REPORT", help="The folder to write to.")],
    against: Against = None,
    bitrate: Bitrate = None,
    vbr: Vbr = False,
    seconds: Annotated[
        float | None, Option(metavar="S", min=0.5, max=86400, help="Use only the start of each file.")
    ] = None,
    layout: SourceLayout = None,
    speech: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="The files to score as speech.  [default: mono and centre channels]"),
    ] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="METRIC", help="Leave out a metric, such as visqol.")
    ] = None,
    pool: Annotated[bool, Option("--pool", help="Average over all subfolders together.")] = False,
    model: Model = None,
    device: Device = None,
) -> None:
    """Score VCNAC and other codecs on your audio. A rerun reuses finished work.

    \b
    vcnac eval audio/ --against opus:9,12,16,24 --against mimi --out report/
    vcnac eval audio/ --model runs/tuned --against v1 --against decoded/ --out report/
    """
    from tqdm import tqdm

    from vcnac.errors import needs_extra

    with needs_extra("eval"):
        from vcnac.evaluate.choices import chosen_systems, open_systems
        from vcnac.evaluate.report import write_report
        from vcnac.evaluate.scoring import Evaluation
        from vcnac.evaluate.summary import summarise, summary_text
        from vcnac.evaluate.text import printable
        from vcnac.evaluate.workspace import Workspace

    workspace = Workspace(inputs, out, seconds, layout)
    systems = open_systems(chosen_systems(model, bitrate, against or [], vbr), device)
    evaluation = Evaluation(workspace, systems, speech or [], skip or [])
    for name in tqdm(workspace.names, unit="file", leave=False, disable=None):
        evaluation.add(name)
    groups = summarise(evaluation.files, pool)
    page = write_report(evaluation, groups)
    print(summary_text(groups))
    for name, warning in workspace.warnings:
        warn(printable(name), warning)
    for failure in evaluation.failures:
        say(f"vcnac: error: {printable(failure)}")
    say(f"wrote {page}")
    if evaluation.failures:
        raise Exit(1)
