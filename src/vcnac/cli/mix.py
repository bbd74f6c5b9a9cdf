"""`vcnac mix`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vcnac.cli.messages import say
from vcnac.cli.options import Force
from vcnac.cli.training_options import Data, log_to_stderr


def mix(
    data: Data,
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The folder to write to.")],
    count: Annotated[int, Option(metavar="N", min=1, max=1_000_000, help="How many mixes.")] = 10,
    seconds: Annotated[float, Option(metavar="S", min=0.1, max=600, help="Length of each.")] = 5.0,
    seed: Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same mixes.")] = 0,
    force: Force = False,
) -> None:
    """Write synthetic 5.1 mixes, as training makes them.

    \b
    vcnac mix --data audio/ --out mixes/ --count 20
    """
    from tqdm import tqdm

    from vcnac.train.mix_files import write_mixes
    from vcnac.train.sources import find_sources

    log_to_stderr()
    mixes = write_mixes(find_sources(data), out, count, seconds, seed, force)
    written = list(tqdm(mixes, total=count, unit="mix", delay=1, leave=False, disable=None))
    say(f"wrote {len(written)} mixes of {seconds:g} s to {out}")
