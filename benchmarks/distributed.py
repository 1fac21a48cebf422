"""Time training on one and on several one-thread workers, beside PyTorch's DistributedDataParallel.

Each worker has a batch of its own, of the same size. The contestants take turns in the same processes, so that a busy
moment hits all alike. Workers that never sum their gradients show how well the machine itself scales.
With `--link`, each worker is on a host of its own, which is a network namespace. That needs iproute2, and usually root.
The exit status says whether the workers reach PyTorch's throughput on every model, and `--speedup` if it is given.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import socket
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

from inputs import RESNET_BATCH
from network import INTERFACE, Network, NoNetworkError

#: Each model's batch. Over 1 Gbit/s the first is bound by computing and the last by the link.
MODELS = {"transformer": (32, 64, 256), "resnet18": RESNET_BATCH, "wide_mlp": (32, 1024)}
WARM_UP = 3  # Both sides settle how they send in their first two steps.
_HIDDEN = 2048


def for_relight(model):
    import cases_mxnet

    from mxnet.gluon import nn
    from mxnet.gluon.model_zoo.vision import resnet18_v1

    match model:
        case "transformer":
            return cases_mxnet.stack(cases_mxnet.Encoder(), cases_mxnet.Encoder(), nn.Dense(10))
        case "resnet18":
            return resnet18_v1()
    return cases_mxnet.stack(*[nn.Dense(_HIDDEN, "relu") for _ in range(4)], nn.Dense(10))


def for_torch(model):
    import cases_torch
    import torch
    from torch import nn

    match model:
        case "transformer":
            return nn.Sequential(*cases_torch.transformer())
        case "resnet18":
            return cases_torch.resnet([2, 2, 2, 2], False).to(memory_format=torch.channels_last)
    hidden = [(nn.Linear(width, _HIDDEN), nn.ReLU()) for width in (MODELS[model][1], *[_HIDDEN] * 3)]
    return nn.Sequential(*sum(hidden, ()), nn.Linear(_HIDDEN, 10))


def contestants(model, shape, is_first, size):
    """Return each one's step, by name and number of workers. The other workers rest while the first runs alone."""
    import cases_mxnet
    import cases_torch
    from torch.nn.parallel import DistributedDataParallel

    def wrapped(**settings):
        # These are its fastest settings, and like MXNet they leave batch norm's statistics to each worker.
        net = DistributedDataParallel(
            for_torch(model), broadcast_buffers=False, gradient_as_bucket_view=True, **settings
        )
        return cases_torch.train([net], *shape)

    warnings.filterwarnings("ignore", "`broadcast_buffers`")  # Older versions lack its successor.
    apart = cases_mxnet.train(for_relight(model), *shape)
    return {
        ("Relight", 1): apart if is_first else lambda: None,
        ("Relight, never summing", size): apart,
        ("Relight", size): cases_mxnet.train(for_relight(model), *shape, kvstore="dist_sync"),
        ("PyTorch", 1): cases_torch.train(for_torch(model), *shape) if is_first else lambda: None,
        ("PyTorch", size): wrapped(),
        ("PyTorch, 4 MB buckets", size): wrapped(bucket_cap_mb=4),
    }


def batch_of(model, args):
    count, *rest = MODELS[model]
    if model == "resnet18":
        rest = 3, args.pixels, args.pixels
    return args.batch or count, *rest


def work(args):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    is_first = dist.get_rank() == 0
    for model in args.models:
        steps = contestants(model, batch_of(model, args), is_first, dist.get_world_size())
        times = {key: [] for key in steps}
        for _ in range(WARM_UP + args.rounds):
            for key, step in steps.items():
                dist.barrier()
                start = time.perf_counter()
                step()
                dist.barrier()
                times[key].append(time.perf_counter() - start)
        if is_first:
            medians = [[*key, statistics.median(each[WARM_UP:])] for key, each in times.items()]
            megabytes = sum(each.nbytes for each in for_torch(model).parameters()) / 1e6
            print(json.dumps([model, megabytes, medians]), flush=True)
    dist.destroy_process_group()


def launch(args):
    """Run the workers, and return the first one's lines."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "RACE_CONTESTANT": "torch", "WORLD_SIZE": str(args.workers)}
    commands = [[sys.executable, *sys.argv]] * args.workers
    with contextlib.ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        if args.link:
            hosts = stack.enter_context(Network(args.workers))
            for host in range(args.workers):
                hosts.limit(host, args.link)
            commands = [hosts.command(host, *command) for host, command in enumerate(commands)]
            environment |= {"MASTER_ADDR": hosts.addresses[0], "GLOO_SOCKET_IFNAME": INTERFACE}
            environment["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # It warns of hosts that have no names.
        workers = []
        for rank, command in enumerate(commands):
            worker = subprocess.Popen(command, env=environment | {"RANK": str(rank)}, stdout=subprocess.PIPE, text=True)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        lines = workers[0].stdout.readlines()
        if any(worker.wait() for worker in workers):
            sys.exit("a worker failed.")
    return lines


def report(model, megabytes, medians, args):
    """Print one model's table, and return whether Relight fell short."""
    seconds, batch = {(name, workers): took for name, workers, took in medians}, batch_of(model, args)[0]
    rates = {(name, workers): workers * batch / took for (name, workers), took in seconds.items()}
    title = f"{model}, {megabytes:.0f} MB"
    print(f"\n{title:24}{'workers':>8}{'step':>11}{'samples/s':>11}{'speed-up':>10}")
    for (name, workers), rate in rates.items():
        speedup = rate / rates[name.partition(",")[0], 1]
        print(f"{name:24}{workers:8}{seconds[name, workers] * 1e3:8.0f} ms{rate:11.1f}{speedup:9.2f}x")
    ours = rates["Relight", args.workers]
    theirs = max(rate for (name, workers), rate in rates.items() if "PyTorch" in name and workers == args.workers)
    print(f"Relight has {ours / theirs:.2f}x the throughput of DistributedDataParallel, with its better buckets.")
    return ours < max(args.speedup * rates["Relight", 1], theirs)


def processor():
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--link", metavar="RATE", help="limit each worker's link, as tc writes it: 1gbit, 100mbit")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch", type=int, help="samples for each worker")
    parser.add_argument("--pixels", type=int, default=RESNET_BATCH[-1], help="the side of ResNet's images")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--speedup", type=float, default=0, help="the least gain over one worker")
    args = parser.parse_args()
    if args.workers < 2:
        parser.error("there must be at least two workers.")
    if "RANK" in os.environ:
        return work(args)
    load = os.getloadavg()[0]
    try:
        lines = launch(args)
    except NoNetworkError as error:
        sys.exit(f"--link cannot make its hosts: {error}")
    print(f"{processor()}, {os.cpu_count()} cores, load {load:.1f} at the start, over {args.link or 'loopback'}")
    return any([report(*json.loads(line), args) for line in lines])  # noqa: C419 - Every model is to be reported.


if __name__ == "__main__":
    sys.exit(main())
