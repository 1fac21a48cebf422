import json
import os
import subprocess
import sys

from relight._cli import main
from relight._core.system import host
from relight._legacy.names import ALIASES

SCRIPT = """\
import json, multiprocessing, sys

def half(x):
    import numpy as np
    return np.float(x) / 2

if __name__ == "__main__":
    loaded = [name for name in ("numpy", "torch", "relight") if name in sys.modules]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(json.dumps([sys.argv, sys.path[:2], loaded, input(), sys.was_customized, pool.map(half, [3])]))
    raise KeyError("its own")
"""


def test_as_a_process(relight_process, tmp_path):
    for folder in "scripts", "site":
        (tmp_path / folder).mkdir()
    (tmp_path / "scripts" / "old.py").write_text(SCRIPT)
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.was_customized = True")
    words = [os.path.join("scripts", "old.py"), "--help", "--", "-m"]
    result = relight_process("run", *words, input="typed", env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert json.loads(result.out) == [
        words,
        [str(tmp_path / "scripts"), str(tmp_path / "site")],
        [],
        "typed",
        True,
        [1.5],
    ]
    assert result.status == 1
    assert [line for line in result.err.splitlines() if "File" in line] == [
        f'  File "{tmp_path / "scripts" / "old.py"}", line 11, in <module>'
    ]
    assert "no script 'absent.py'" in relight_process("run", "absent.py").error


def test_a_module_its_exit_status_and_every_alias(monkeypatch, tmp_path):
    checks = f"""
import numpy as np
assert all(hasattr(np, name) for name in {list(ALIASES)})
assert np.int is int and np.NINF == -np.inf and np.product([2, 3]) == np.asscalar(np.array([6]))
assert np.asfarray([1]).dtype == np.float_ and np.in1d([[1, 2]], [2]).tolist() == [False, True]
raise SystemExit(7)
"""
    (tmp_path / "checks.py").write_text(checks)
    done = []
    monkeypatch.setattr(host, "become", lambda argv, env: done.append(subprocess.run(argv, env=env, cwd=tmp_path)))
    main(["run", "-m", "checks"])
    assert (done[0].args[0], done[0].returncode) == (sys.executable, 7)
    assert main(["run"]) == 1
