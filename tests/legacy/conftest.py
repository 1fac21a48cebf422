import os
import subprocess
import sys

import pytest


@pytest.fixture
def python(tmp_path):
    """Runs a script and returns what it printed. Legacy mode cannot be undone, so it needs a process of its own."""

    def run(source, *words, **variables):
        (tmp_path / "script.py").write_text(source)
        command = [sys.executable, *words, "script.py"]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
