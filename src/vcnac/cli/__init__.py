"""The `vcnac` command. Each command imports what it needs when it runs, so that the others start fast."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated

import typer

from vcnac.cli import decode, encode, evaluate, export, info, listen, tokenize, train
from vcnac.cli.messages import FORCE_ADVICE, advising, print_error
from vcnac.cli.process import exiting_promptly
from vcnac.storage.paths import OutputExistsError

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(encode.encode)
app.command()(decode.decode)
app.command()(info.info)
app.command()(tokenize.tokenize)
app.command()(export.export)
app.command()(train.train)
app.command()(train.mix)
app.command("eval")(evaluate.evaluate)
app.command()(listen.listen)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"vcnac {version('vcnac')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A neural audio codec for mono, stereo and 5.1."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line. Always ends in SystemExit."""
    try:
        with advising({OutputExistsError: FORCE_ADVICE}):
            app(arguments, prog_name="vcnac")
    except (ValueError, OSError) as error:
        print_error(error)
        raise SystemExit(1) from None


def run_program() -> None:
    """`main`, in a process that is the command's alone."""
    with exiting_promptly() if sys.argv[1:2] in (["encode"], ["decode"]) else nullcontext():
        main()
