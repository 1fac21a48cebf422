"""Time each kernel of the race beside a plain copy that moves as many bytes, which is the most it could hope for."""

import numpy as np
import torch
from cases_mxnet import CASES, finish
from inputs import sparse_rows
from race import median_seconds

IMAGES, MATRIX = 32 * 256 * 28 * 28, sparse_rows()
ENTRIES, USED_COLUMNS = MATRIX.nnz * 12, len(np.unique(MATRIX.indices))
# The bytes of each operand and result, counted once for each time that it must be read or written.
BYTES = {
    "kernel/gather-backward-scalars": 4 * (2 * 2_000_000 + 100_000),
    "kernel/gather-backward-rows": 4 * 200_000 + 4 * 64 * (200_000 + 50_000),
    "kernel/gather-backward-rows-half": 4 * 200_000 + 2 * 64 * (200_000 + 50_000),
    "kernel/l2-instance": 5 * 4 * IMAGES,  # Forwards x and y; backwards x and the two gradients.
    "kernel/l2-channel": 5 * 4 * IMAGES,
    "kernel/l2-channel-half": 5 * 2 * IMAGES,
    "kernel/csr-dot": ENTRIES + 4 * 32 * (USED_COLUMNS + MATRIX.shape[0]),
    "kernel/csr-transposed-dot": ENTRIES + 4 * 32 * (USED_COLUMNS + MATRIX.shape[0]),
}


def copy_moving(count):
    source, target = torch.ones(count // 8), torch.ones(count // 8)
    return lambda: target.copy_(source)


def main():
    print(f"{'':34}{'MB':>8}{'kernel ms':>12}{'copy ms':>10}{'ratio':>8}")
    for name, count in BYTES.items():
        kernel, copy = (median_seconds(step, finish, seconds=1) for step in (CASES[name](), copy_moving(count)))
        print(f"{name:34}{count / 1e6:8.1f}{kernel * 1e3:12.2f}{copy * 1e3:10.2f}{kernel / copy:7.1f}x")


if __name__ == "__main__":
    main()
