"""What real MXNet gave, thinned to a few numbers for each array, in one archive for each file of tests."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

FOLDER = Path(__file__).parent / "recorded"
MOST = 48


class Sample(NamedTuple):
    """An array's shape and dtype, its peak and root mean square, and some of its elements."""

    kind: str
    numbers: np.ndarray

    @classmethod
    def of(cls, value):
        is_mxnet = hasattr(value, "asnumpy")
        array = value.asnumpy() if is_mxnet else np.asarray(value)
        flat = array.ravel().astype(np.float64)
        finite = flat[np.isfinite(flat)]
        summary = [np.abs(finite).max(), np.sqrt(np.mean(finite**2))] if finite.size else [0, 0]
        if flat.size > MOST:  # Even steps could meet the same column every time.
            flat = flat[np.random.RandomState(0).randint(flat.size, size=MOST)]
        # NumPy's own dtypes depend on its version.
        return cls(f"{array.dtype if is_mxnet else 'host'} {array.shape}", np.float32([*summary, *flat]))

    def check(self, expected, tol, name):
        assert self.kind == expected.kind, name
        np.testing.assert_allclose(self.numbers, expected.numbers, rtol=0, atol=tol * expected.numbers[0], err_msg=name)


@functools.cache
def load(stem):
    """Return the samples of a file of tests, by test and name."""
    found, path = {}, FOLDER / f"{stem}.npz"
    if path.exists():
        with np.load(path) as archive:
            index, numbers = json.loads(archive["index"].item()), archive["numbers"]
        for test, name, kind, count in index:
            found.setdefault(test, {})[name], numbers = Sample(kind, numbers[:count]), numbers[count:]
    return found


def save(stem, test, samples):
    """Replace one test's samples. All are packed into two arrays, since a member costs more than its values."""
    tests = load(stem)
    tests[test] = samples
    rows = [(test, name, sample) for test in sorted(tests) for name, sample in tests[test].items()]
    index = json.dumps([(test, name, sample.kind, len(sample.numbers)) for test, name, sample in rows])
    numbers = np.concatenate([np.float32([]), *(sample.numbers for _, _, sample in rows)])
    np.savez_compressed(FOLDER / f"{stem}.npz", index=index.encode(), numbers=numbers)
