"""Write what users of the installed release could have stored. Later releases must open all of it.

    python -m tests.released.store tests/released/data/COMMIT

Run it once for each release, with that release installed. Never write a folder again with a later one.
"""

import contextlib
import json
import pickle
import sys
import warnings
import zipfile
from pathlib import Path

from tests.released import checkpoints, samples


def store_samples(folder):
    """Pickle each sample, and record what this release does with it once it has been unpickled."""
    expected = {}
    with contextlib.chdir(folder), zipfile.ZipFile("samples.zip", "x", zipfile.ZIP_LZMA) as archive:
        samples.write_records()
        for name, (make, _) in samples.SAMPLES.items():
            pickled = pickle.dumps(make())
            archive.writestr(f"{name}.pkl", pickled)
            expected[name] = samples.outcome(name, pickled)
        archive.writestr("expected.json", json.dumps(expected))
        archive.writestr("public.pkl", pickle.dumps(samples.public_objects()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    checkpoints.store(target)
    store_samples(target)
