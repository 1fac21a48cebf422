"""Which operators convert to ONNX. `tools/sweep_conversions.py` finds out; a conversion does not consult this."""

import re

from relight._core.ops import registry
from relight._graph import control

OPSET = 18

_LEFT_OUT = [
    # These serve training, or are Python code.
    r"Custom _backward_\w+ \w+_update(_phase\d)? multi_\w+ all_finite reset_arrays _running_statistics",
    r"CTCLoss _contrib_(MultiBoxTarget|bipartite_matching|box_encode|mrcnn_mask_target|hawkesll)",
    # Their kernels decide in Python, from values.
    r"_contrib_(RROIAlign|(Deformable)?PSROIPooling|getnnz) _histogram _sparse_retain _image_random_\w+",
    r"_npi_(insert_\w+|delete|percentile|bincount|unique|choice|multinomial|share_memory) _npx_constraint_check",
    r"_sample_unique_zipfian",
    r"_contrib_(calibrate_entropy|quantize|quantize_asym|quantized_rnn)",
    # ONNX, or PyTorch's exporter, has nothing for them.
    r"gamma(ln)? erfinv col2im _shuffle _random_randint _npi_lcm\w*",
    r"_(random(_pdf)?|sample)_(poisson|\w*negative_binomial)\w* _random_pdf_(gamma|dirichlet)",
    r"_linalg_(gelqf|inverse|potr[fi]|slogdet|syevd|trsm) _npi_(cholesky|eig\w*|pinv\w*|solve|svd|tensor(inv|solve))",
]


def convertible() -> list[str]:
    """Return every name of the operators that convert."""
    pattern = re.compile("|".join(" ".join(_LEFT_OUT).split()))
    return sorted(
        {*control.OPERATORS, *(name for name, op in registry.public().items() if not pattern.fullmatch(op.name))}
    )
