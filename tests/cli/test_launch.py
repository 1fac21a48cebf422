"""The local launcher, as a command and under MXNet's own `launch.py`."""

import contextlib
import os
import re
import signal
import socket
import sys
from pathlib import Path

import pytest

from dmlc_tracker import local, opts
from tests.helpers import not_on_windows

PYTHON = f'"{sys.executable}"'
WORKER = """
import os, mxnet as mx
store, total = mx.kv.create("dist_sync"), mx.nd.zeros(1)
store.init(0, total)
store.push(0, mx.nd.ones(1) * (store.rank + 1))
store.pull(0, total)
with open(f"worker{store.rank}", "w") as file:
    print(total.asscalar(), os.environ["DMLC_TASK_ID"], os.environ["COLOUR"], file=file)
"""


@not_on_windows("PyTorch with libuv, which the scheduler needs")
def test_workers_meet_when_started_as_launch_py_starts_them(relight):
    Path("job.py").write_text(WORKER)
    words = ["--num-workers", "2", "--num-servers", "1", "--cluster", "local", "--host-file", None]
    settings = opts.get_opts([*words, "--env-worker", "COLOUR:a:b", PYTHON, "job.py", "--num-workers", "9"])
    assert settings.host_file == "None"
    local.submit(settings)
    assert [Path(f"worker{rank}").read_text() for rank in range(2)] == ["3.0 0 a:b\n", "3.0 1 a:b\n"]


def test_a_job_ends_with_workers_that_never_meet(relight):
    line = "echo $DMLC_ROLE $DMLC_NUM_WORKER > $DMLC_TASK_ID"
    assert relight("launch", "-n", 2, re.sub(r"\$(\w+)", r"%\1%", line) if os.name == "nt" else line).status == 0
    assert Path("1").read_text().split() == ["worker", "2"]


def test_a_failure_ends_the_others_and_gives_its_status(relight, monkeypatch):
    monkeypatch.setattr("relight._apps.cli.launch._GRACE_SECONDS", 0.2)
    Path("job.py").write_text("""
import os, socket, sys, time
if os.environ["DMLC_TASK_ID"] == "0":
    line = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    os.mkdir("connected")
    time.sleep(999)
while not os.path.exists("connected"):
    time.sleep(0.01)
sys.exit(7)
""")
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = relight("launch", "-n", 2, f"{PYTHON} -S job.py {server.getsockname()[1]} && echo done")
        assert result.status == 7 and "worker 1 ended with the status 7" in result.error
        with server.accept()[0] as line, contextlib.suppress(ConnectionResetError):
            line.settimeout(30)
            assert line.recv(1) == b""  # So the process behind the shell has ended.


@pytest.fixture
def signals():
    """They are ignored if the tests run in the background, or under nohup."""
    before = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGHUP, signal.SIGINT)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@not_on_windows("signals between processes")
def test_a_hangup_ends_what_the_shell_has_started(relight, signals):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        command = f"exec 3> pipe; sleep 30 & kill -HUP {os.getpid()}; wait"
        assert relight("launch", "-n", 1, command).status == 128 + signal.SIGHUP
        assert pipe.read() == b""  # It is None while any process has the pipe open.


@not_on_windows("signals between processes")
def test_an_interrupted_worker_has_time_to_save(relight, signals):
    Path("job.py").write_text(
        f"import os, time\ntry: os.kill({os.getpid()}, 2); time.sleep(30)\nfinally: time.sleep(0.3); os.mkdir('saved')"
    )
    assert relight("launch", "-n", 1, f"{PYTHON} job.py; true").status == 128 + signal.SIGINT
    assert Path("saved").exists()


@pytest.mark.parametrize(
    ("words", "says"),
    [("-n 2", "give a command"), ("-n 1 --env-worker A true", "NAME:VALUE"), ("-n 1 --launcher ssh true", "local")],
)
def test_misuse_is_named(relight, words, says):
    assert says in relight("launch", *words.split()).error


def test_other_launchers_are_the_original_packages_or_are_refused(tmp_path, monkeypatch):
    own = opts.dmlc_tracker.__path__[0]
    monkeypatch.setattr("dmlc_tracker.__path__", [own])
    with pytest.raises(SystemExit, match="not ssh"):
        opts.get_opts(["--cluster", "ssh", "true"])
    (tmp_path / "opts.py").write_text("def get_opts(args): return len(args)")
    monkeypatch.setattr("dmlc_tracker.__path__", [own, str(tmp_path)])
    assert opts.get_opts(["--cluster", "ssh", "true"]) == 3
