"""`vcnac listen`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vcnac.cli.evaluate import Against, Bitrate
from vcnac.cli.messages import say, warn
from vcnac.cli.options import Device, Model, SourceLayout, Vbr


def listen(
    out: Annotated[
        Path, Option("--out", "-o", metavar="TEST", help="The folder for the test and its answers.")
    ],
    inputs: Annotated[
        Path | None,
        Argument(metavar="DIR", help="Audio to build the test from; without it, TEST is reopened."),
    ] = None,
    against: Against = None,
    bitrate: Bitrate = None,
    vbr: Vbr = False,
    seconds: Annotated[
        float, Option(metavar="S", min=0.5, max=60, help="How much of each file to use.")
    ] = 10,
    layout: SourceLayout = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8534,
    results: Annotated[bool, Option("--results", help="Analyse the answers, instead of serving.")] = False,
    model: Model = None,
    device: Device = None,
) -> None:
    """Build and serve a MUSHRA listening test, or analyse its answers.

    \b
    vcnac listen audio/ --against opus:12 --against mimi --out test/
    vcnac listen --out test/ --results
    """
    from tqdm import tqdm

    from vcnac.errors import needs_extra

    with needs_extra("eval"):
        from vcnac.evaluate.choices import chosen_systems, open_systems
        from vcnac.evaluate.listening.analysis import analyse
        from vcnac.evaluate.listening.server import open_server
        from vcnac.evaluate.listening.stimuli import check_count, trials_for
        from vcnac.evaluate.listening.study import Study, held_study
        from vcnac.evaluate.text import counted, printable
        from vcnac.evaluate.workspace import CLIP_ERRORS, Workspace

    if inputs is None and (against or bitrate or vbr or layout or model):
        raise ValueError(
            "--against, --bitrate, --vbr, --layout and --model are for building a test, which needs DIR"
        )
    if results:
        study = Study(out)
        print(analyse(study))
        return say(f"wrote the results to {study.folder}")
    if inputs is None:
        trials = Study(out).trials
    else:
        choices = chosen_systems(model, bitrate, against or [], vbr)
        check_count(len(choices))
        workspace, trials = Workspace(inputs, out, seconds, layout), []
        systems = open_systems(choices, device)
        for name in tqdm(workspace.names, unit="file", leave=False, disable=None):
            try:
                trials += trials_for(name, workspace, systems)
            except CLIP_ERRORS as error:
                say(printable(f"vcnac: warning: leaving out {name}: {error}"))
        for name, warning in workspace.warnings:
            warn(printable(name), warning)
    with held_study(out, trials) as study:
        server = open_server(study, host, port)
        address = f"http://{host}:{server.port}/"
        say(f"{counted(len(study.trials), 'trial')} at {address} (Ctrl-C stops; answers are kept)")
        server.serve_forever()
