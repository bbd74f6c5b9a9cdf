"""`python -m vcnac`, which is also how `torchrun` starts training."""

from vcnac.cli import run_program

run_program()
