"""`vcnac mix`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from vcnac.cli.heartbeat import heartbeat
from vcnac.cli.messages import say
from vcnac.cli.options import Data, Force
from vcnac.cli.signals import stopping_cleanly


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

    with stopping_cleanly(), heartbeat() as pulse:
        mixes = write_mixes(find_sources(data), out, count, seconds, seed, force)
        with closing(mixes), tqdm(mixes, total=count, unit="mix", delay=1, leave=False, disable=None) as bar:
            for path in bar:
                pulse.status = f"wrote {path}" if bar.disable else None
    say(f"wrote {count} mixes of {seconds:g} s to {out}")
