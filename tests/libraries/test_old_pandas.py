"""Legacy mode gives pandas its removed methods."""

import subprocess
import sys

SCRIPT = """
import pandas as pd, relight
relight.enable_legacy()
table = pd.DataFrame({"a": [1], "b": [2]})
assert table.as_matrix(["b"]).tolist() == [[2]] and table.applymap(str).as_matrix().tolist() == [["1", "2"]]
for row in {"a": 3, "b": 4}, pd.Series({"a": 3, "b": 4}), table + 2, [{"a": 3, "b": 4}]:
    assert table.append(row, ignore_index=True).to_dict() == {"a": {0: 1, 1: 3}, "b": {0: 2, 1: 4}}
for more in table.b, [table.b]:
    assert list(table.a.append(more).iteritems()) == [(0, 1), (0, 2)]
assert table.append([table, table]).shape == (3, 2) and [name for name, _ in table.iteritems()] == ["a", "b"]
"""


def test_removed_methods():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
