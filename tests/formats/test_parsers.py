"""Whatever is done to a valid file, its parser reads it or refuses it cleanly. `tools/fuzz.py` looks for longer."""

import contextlib
import random
from itertools import islice

import pytest

from tests.formats.parsers import PARSERS

EXTREMES = [b"\0" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", b"-1", b"0", b"9" * 18, b"nan", b"\n", b'"', b",", b"#", b"[]"]


def mutated(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        piece = rng.choice([rng.randbytes(1), rng.choice(EXTREMES), data[other : other + 9], b""])
        data = data[:at] + piece + data[at + rng.choice([len(piece), len(piece), 0, 1, len(data)]) :]
    return data


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", PARSERS)
def test_damage_is_refused_cleanly(name, tmp_path):
    parse, seeds, refusal = PARSERS[name]
    valid, rng, path = list(islice(seeds(), 4)), random.Random(name), tmp_path / "file"
    parse(valid[0], path)
    for _ in range(300):
        with contextlib.suppress(refusal):
            parse(mutated(rng.choice(valid), rng), path)
