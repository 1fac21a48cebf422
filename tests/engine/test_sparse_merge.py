"""The native merge of sparse arrays, against the one that sorts."""

import numpy as np
import pytest

from mxnet import nd
from tests.helpers import plainly


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64"])
@pytest.mark.parametrize("shape", [(1, 1), (40, 1), (9, 2), (30, 17)])
def test_entries_are_merged_as_by_sorting(library, stype, dtype, shape):
    def stored(share):
        kept = np.random.rand(shape[0], shape[1] if stype == "csr" else 1) < share
        return nd.array(np.random.randint(-3, 4, shape) * kept, dtype=dtype).tostype(stype)

    arrays = [stored(share) for share in (0, 0, 0.2, 0.5, 1)]
    for lhs in arrays:
        for rhs in arrays:
            found, expected = nd.elemwise_sub(lhs, rhs), plainly(nd.elemwise_sub, lhs, rhs)
            np.testing.assert_equal(found.asnumpy(), lhs.asnumpy() - rhs.asnumpy())
            for part in "data", *found._aux_names:
                np.testing.assert_equal(getattr(found, part).asnumpy(), getattr(expected, part).asnumpy())
