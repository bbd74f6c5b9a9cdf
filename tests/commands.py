"""Runs the command line inside the test's own process."""

import pytest

from vcnac.cli import main


def exit_status(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code
