"""Time ResNet-18 on one and on several one-thread workers, beside PyTorch's DistributedDataParallel.

Each worker has a batch of its own, of the same size. The contestants take turns in the same processes, so that a busy
moment hits all alike. Workers that never sum their gradients show how well the machine itself scales.
The exit status says whether the workers reach `--speedup`, and PyTorch's throughput.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import warnings

from inputs import RESNET_BATCH


def contestants(shape, is_first):
    """Return each one's step, by name and number of workers. The other workers rest while the first runs alone."""
    import cases_mxnet
    import cases_torch
    import torch
    from torch.nn.parallel import DistributedDataParallel

    from mxnet.gluon.model_zoo.vision import resnet18_v1

    def resnet():
        return cases_torch.resnet([2, 2, 2, 2], False).to(memory_format=torch.channels_last)

    size = torch.distributed.get_world_size()
    # These are its fastest settings, and like MXNet they leave batch norm's statistics to each worker.
    warnings.filterwarnings("ignore", "`broadcast_buffers`")  # Older versions lack its successor.
    wrapped = DistributedDataParallel(resnet(), broadcast_buffers=False, gradient_as_bucket_view=True)
    apart = cases_mxnet.train(resnet18_v1(), *shape)
    return {
        ("Relight", 1): apart if is_first else lambda: None,
        ("Relight, never summing", size): apart,
        ("Relight", size): cases_mxnet.train(resnet18_v1(), *shape, kvstore="dist_sync"),
        ("PyTorch", 1): cases_torch.train(resnet(), *shape) if is_first else lambda: None,
        ("PyTorch", size): cases_torch.train([wrapped], *shape),
    }


def work(args):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    is_first = dist.get_rank() == 0
    steps = contestants((args.batch, 3, args.pixels, args.pixels), is_first)
    times = {key: [] for key in steps}
    for _ in range(2 + args.rounds):
        for key, step in steps.items():
            dist.barrier()
            start = time.perf_counter()
            step()
            dist.barrier()
            times[key].append(time.perf_counter() - start)
    dist.destroy_process_group()
    if is_first:
        print(json.dumps([[*key, statistics.median(each[2:])] for key, each in times.items()]))


def report(seconds, args):
    rates = {(name, workers): workers * args.batch / took for (name, workers), took in seconds.items()}
    print(f"{'':24}{'workers':>8}{'step':>11}{'images/s':>10}{'speed-up':>10}")
    for (name, workers), rate in rates.items():
        speedup = rate / rates[name.partition(",")[0], 1]
        print(f"{name:24}{workers:8}{seconds[name, workers] * 1e3:8.0f} ms{rate:10.1f}{speedup:9.2f}x")
    ours, theirs = rates["Relight", args.workers], rates["PyTorch", args.workers]
    print(f"Relight has {ours / theirs:.2f}x the throughput of DistributedDataParallel.")
    return ours < max(args.speedup * rates["Relight", 1], theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch", type=int, default=RESNET_BATCH[0], help="images for each worker")
    parser.add_argument("--pixels", type=int, default=RESNET_BATCH[-1])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--speedup", type=float, default=1.6)
    args = parser.parse_args()
    if "RANK" in os.environ:
        return work(args)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={args.workers}"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "RACE_CONTESTANT": "torch"}
    done = subprocess.run([*torchrun, *sys.argv], env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return report({(name, workers): took for name, workers, took in json.loads(done.stdout.splitlines()[-1])}, args)


if __name__ == "__main__":
    sys.exit(main())
