import json
import subprocess
import sys
from typing import NamedTuple

import pytest

from relight._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        """The message of a failure, which must be a single line."""
        assert self.status != 0
        (line,) = [line for line in self.err.splitlines() if not line.startswith("relight: note: ")]
        assert line.startswith("relight: error: ")
        assert "--traceback" not in line
        return line


@pytest.fixture
def relight(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*argv):
        capsys.readouterr()
        return Result(main([str(word) for word in argv]), *capsys.readouterr())

    return run


@pytest.fixture
def relight_process(tmp_path):
    """Runs the command as a process of its own, which costs seconds."""

    def run(*argv, **options):
        command = [sys.executable, "-m", "relight", *map(str, argv)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, **options)
        return Result(done.returncode, done.stdout, done.stderr)

    return run
