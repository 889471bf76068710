from typing import NamedTuple

import pytest

from mostgan_app.cli import main
from tests.mostgan_app.browser import app, browser_context, open_page, page  # noqa: F401


class CommandResult(NamedTuple):
    exit_status: int
    stdout_lines: list[str]
    stderr_lines: list[str]


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, closeup):
    """Return a function that runs a command in a working directory that contains me.png."""
    monkeypatch.chdir(tmp_path)
    closeup.save("me.png")

    def call_main(*arguments):
        try:
            exit_status = main([*arguments, "--finder", "bundled"])
        except SystemExit as error:
            exit_status = error.code
        stdout, stderr = capsys.readouterr()
        return CommandResult(exit_status, stdout.splitlines(), stderr.splitlines())

    return call_main
