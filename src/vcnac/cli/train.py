"""`vcnac train`, and `vcnac mix`, which writes out the mixes that it trains on."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from vcnac.cli.messages import heartbeat, say
from vcnac.cli.options import Data, Device, Force
from vcnac.cli.process import Stopped, stopping_cleanly


def train(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder, which then serves as --model.")],
    preset: Annotated[str | None, Option(metavar="NAME", help="default, v2, paper or paper-small.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Length of the whole run.")] = None,
    config: Annotated[
        Path | None, Option(metavar="TOML", help="Settings that override the preset's.")
    ] = None,
    start: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Fine-tune this model; 'shipped' is the default one."),
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="DIR", help="Held-out audio to score, like --data.")
    ] = None,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="Where to keep the decoded audio.  [default: RUN/audio]")
    ] = None,
    device: Device = None,
) -> None:
    """Train a model. The same command again carries on from the last checkpoint.

    \b
    vcnac train --data audio/ --out runs/first --steps 2000
    vcnac train --data voices/ --out runs/tuned --from shipped
    torchrun --nproc-per-node 8 -m vcnac train --preset paper --data data.toml --out runs/paper
    """
    from tqdm import tqdm

    from vcnac.storage.settings import read_toml
    from vcnac.train.run import open_run

    settings = (read_toml(config) if config else {}) | ({} if steps is None else {"steps": steps})
    with (
        stopping_cleanly(),
        heartbeat() as pulse,
        open_run(
            out,
            data,
            preset=preset,
            settings=settings,
            start=start,
            validation=validation,
            cache=cache,
            device=device,
        ) as trainer,
        stopping_cleanly(trainer.stop),
    ):
        first, total, leads = trainer.step + 1, trainer.config.steps, trainer.group.leads
        with tqdm(
            total=total, initial=trainer.step, unit="step", smoothing=0.02, disable=None if leads else True
        ) as bar:
            in_lines = leads and bar.disable
            pulse.status = f"taking step {first} of {total}" if in_lines else None
            for loss in trainer.steps():
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                bar.update()
                if in_lines:
                    pulse.status = f"step {trainer.step} of {total}: loss {loss:.3f}"
                    if trainer.step == first:
                        say(pulse.status)
    if trainer.step < total:
        if leads:
            say(f"stopped and saved at step {trainer.step} of {total}; the same command carries on")
        raise Stopped
    if leads:
        say(f"trained to step {trainer.step}; use it with --model {out}")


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
