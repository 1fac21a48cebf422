"""Environment variables, and a container's limits."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from relight._core.runtime import process
from relight._core.system import cores

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/pod/job", {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "300000 100000"}, 3),
        (
            "4:cpu,cpuacct:/docker/1f",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            4,
        ),
        ("4:cpu:/\n3:cpuset:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("", {}, None),
    ],
)
def test_a_quota_is_read_from_the_control_groups(tmp_path, groups, files, expected):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("quota", "variables", "expected"),
    [
        (None, {}, []),
        (3, {}, [3]),
        (64, {}, []),
        (3, {"OMP_NUM_THREADS": "8"}, []),
        (3, {"MXNET_OMP_MAX_THREADS": "2"}, [2]),
        (None, {"OMP_NUM_THREADS": "8", "MXNET_OMP_MAX_THREADS": "4"}, [4]),
    ],
)
def test_threads_stay_within_the_quota_and_the_cap(monkeypatch, quota, variables, expected):
    calls = []
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(cores, "quota", lambda: quota)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    process._limit_threads()
    assert calls == expected


def test_a_count_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("MXNET_OMP_MAX_THREADS", "many")
    with pytest.raises(ValueError, match="MXNET_OMP_MAX_THREADS must be a whole number"):
        process._limit_threads()


PROGRAM = """
import cv2, json, torch, mxnet as mx
mx.nd.ones(2).exp()
mx.sym.var("x").sin().eval(x=mx.nd.ones(2))
threads = mx.gluon.data.SimpleDataset([0]).transform(lambda _: cv2.getNumThreads())
(in_worker,) = mx.gluon.data.DataLoader(threads, 1, num_workers=1)
mx.profiler.dump()
names = {event["name"] for event in json.load(open("profile.json"))["traceEvents"]}
print(torch.get_num_threads(), in_worker.asscalar(), "exp" in names, "sin" in names)
"""


def test_variables_act_on_a_new_process(tmp_path):
    given = {"OMP_MAX_THREADS": "1", "MP_OPENCV_NUM_THREADS": "3", "PROFILER_AUTOSTART": "1", "PROFILER_MODE": "1"}
    variables = os.environ | {"OMP_NUM_THREADS": "2"} | {f"MXNET_{name}": value for name, value in given.items()}
    found = subprocess.check_output([sys.executable, "-c", PROGRAM], env=variables, cwd=tmp_path, text=True)
    assert found.split() == ["1", "3", "False", "True"]


def test_the_manual_says_which_variables_are_read():
    read = {name for path in (ROOT / "src").rglob("*.py") for name in re.findall(r'"(MXNET_\w+)"', path.read_text())}
    working, idle = (ROOT / "docs" / "variables.md").read_text().split("\n## ")[1:3]
    assert set(re.findall(r"MXNET_\w+", working)) == read
    assert not read & set(re.findall(r"MXNET_\w+", idle))
