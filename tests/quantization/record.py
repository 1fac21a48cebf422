"""Record what real MXNet 1.9.1 makes of the networks. From the repository's root, with an interpreter that has it:

python -m tests.quantization.record
"""

from pathlib import Path

import numpy as np

from tests.quantization import networks

if __name__ == "__main__":
    stored = {}
    for name, options in networks.RECORDED.items():
        net, arguments, states = networks.quantized(name, **options)
        stored[f"{name} graph"] = np.array(net.tojson().encode())
        stored[f"{name} output"] = networks.predict(net, arguments, states)
        stored |= {f"{name} {key}": value.asnumpy() for key, value in arguments.items() if "_quantize" in key}
    np.savez_compressed(Path(__file__).with_name("recorded.npz"), **stored)
