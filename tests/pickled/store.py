"""Pickle each sample with MXNet 1.9.1, and record what MXNet does with the original.

    PYTHON_WITH_MXNET -m tests.pickled.store

MXNet's own copies are no guide, since it cannot train one.
"""

import contextlib
import json
import pickle
import tempfile
import warnings
import zipfile
from pathlib import Path

import mxnet as mx
from tests.pickled import samples

ARCHIVE = Path(__file__).with_name("mxnet-1.9.1.zip")


def store():
    pickles, expected = {}, {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        samples.write_files()
        for name in samples.SAMPLES:
            made = samples.new(name)
            with mx.np_shape(name == "np_arrays"):  # In the other mode MXNet leaves a scalar's value out.
                pickles[name] = pickle.dumps(made)
            expected[name] = samples.outcome(name, samples.new(name))  # Pickling closes a record file.
    with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_LZMA) as archive:  # As one member, they compress ten times better.
        archive.writestr("pickles.pkl", pickle.dumps(pickles))
        archive.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    store()
