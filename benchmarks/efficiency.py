"""Show each large case of the race as a share of this machine's peak FLOP/s. It needs a C++ compiler with OpenMP."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from race import median_seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

# Independent chains of multiply-adds, which touch no memory. It returns the number of operations.
PEAK = """
typedef float Vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
volatile float opaque = 0.5f;
extern "C" double spin(long rounds) {
  double count = 0;
#pragma omp parallel reduction(+ : count)
  {
    Vector sums[12], factor = Vector{} + opaque;
    for (Vector& sum : sums) sum = Vector{} + opaque;
    for (long round = 0; round < rounds; ++round)
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * factor + factor;
    for (Vector& sum : sums) opaque = opaque + 0 * sum[0], count += 2.0 * rounds * sizeof sum / sizeof(float);
  }
  return count;
}
"""


def build_spinner():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "peak.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["c++", *flags, "-x", "c++", "-", "-o", path], input=PEAK, text=True, check=True)
        spin = ctypes.CDLL(str(path)).spin
    spin.restype, spin.argtypes = ctypes.c_double, [ctypes.c_long]
    return lambda: spin(1_000_000)


def operations(step):
    """Count a step's products and convolutions, done directly. The fused kernels would hide theirs."""
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        step()
    return counter.get_total_flops()


def main():
    os.environ["RACE_CONTESTANT"] = "torch"
    import cases_mxnet
    import cases_torch

    spin = build_spinner()
    print(f"{'':22}{'GFLOP':>8}{'GFLOP/s':>10}{'peak':>8}{'share':>8}")
    for name in (name for name in cases_mxnet.CASES if name.startswith(("train", "infer"))):
        count = operations(cases_torch.CASES[name]()) / 1e9
        rate = count / median_seconds(cases_mxnet.CASES[name](), cases_mxnet.finish, seconds=2)
        peak = spin() / 1e9 / median_seconds(spin, cases_mxnet.finish, seconds=0.3)  # Again, since clocks drift.
        print(f"{name:22}{count:8.2f}{rate:10.0f}{peak:8.0f}{rate / peak:8.0%}")


if __name__ == "__main__":
    main()
