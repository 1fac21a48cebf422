"""Measure loading at a usual size and at ten times that, each in a new process. It needs Linux and 1.5 GB of disk.

Time is the least CPU time of three runs, with the file in the page cache. Memory is the peak above the import.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

import mxnet as mx
from mxnet import gluon, nd

WIDTH = 1000  # Of each layer, so that its weight is 4 MB.


def layers(count):
    net = gluon.nn.HybridSequential(prefix="")
    for number in range(count):
        net.add(gluon.nn.Dense(WIDTH, use_bias=False, prefix=f"fc{number}_"))
    return net


def write_checkpoint(path, count):
    weight = nd.random.uniform(shape=(WIDTH, WIDTH))
    layers(count)(mx.sym.var("data")).save(f"{path}.json")
    nd.save(path, {f"arg:fc{number}_weight": weight for number in range(count)})


def write_graph(path, count):
    x = mx.sym.var("data")
    for _ in range(count):
        x = x + mx.sym.relu(mx.sym.BatchNorm(mx.sym.Convolution(x, kernel=(1, 1), num_filter=8)))
    x.save(path)


def write_records(path, count):
    record = mx.recordio.pack_img((0, 1, 0, 0), np.random.randint(0, 256, (64, 64, 3), np.uint8))
    with mx.recordio.MXIndexedRecordIO(f"{path}.idx", path, "w") as writer:
        for key in range(count):
            writer.write_idx(key, record)


def write_table(path, count):
    Path(path).write_text((",".join(f"{number:.6f}" for number in np.random.rand(100)) + "\n") * count)


def read_records(path, count):
    reader = mx.recordio.MXIndexedRecordIO(f"{path}.idx", path, "r")
    for key in reader.keys:
        reader.read_idx(key)


def read_table(path, count):
    for _ in mx.io.CSVIter(data_csv=path, data_shape=100, batch_size=100):
        pass


#: For each writer: the usual count, and the ways to read what it wrote.
CASES = {
    write_checkpoint: (
        25,
        {
            "the bytes alone": lambda path, count: Path(path).read_bytes(),
            "nd.load": lambda path, count: nd.load(path),
            "load_parameters": lambda path, count: layers(count).load_parameters(path),
            "SymbolBlock.imports": lambda path, count: gluon.SymbolBlock.imports(f"{path}.json", "data", path),
        },
    ),
    write_graph: (250, {"sym.load, infer_shape": lambda path, count: mx.sym.load(path).infer_shape(data=(1, 8, 4, 4))}),
    write_records: (10_000, {"MXIndexedRecordIO": read_records}),
    write_table: (10_000, {"CSVIter": read_table}),
}


def status_mb(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def cost(read, path, count):
    before, start = status_mb("VmRSS"), time.process_time()
    read(path, count)
    return time.process_time() - start, status_mb("VmHWM") - before


def forked(function, *arguments):
    """Call a function in a new process, so that no later call finds memory that it freed."""
    forking = multiprocessing.get_context("fork")
    results = forking.SimpleQueue()
    child = forking.Process(target=lambda: results.put(function(*arguments)))
    child.start()
    child.join()
    assert child.exitcode == 0
    return results.get()


def measure(read, path, count):
    return min(forked(cost, read, path, count) for _ in range(3))


def main():
    for write, (usual, readers) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            files = {f"{folder}/{count}": count for count in (usual, 10 * usual)}
            for path, count in files.items():
                forked(write, path, count)
            sizes = " and ".join(f"{Path(path).stat().st_size / 1e6:.1f}" for path in files)
            for name, read in readers.items():
                (seconds, peak), (more_seconds, higher_peak) = (measure(read, *file) for file in files.items())
                print(
                    f"{name}, {sizes} MB: {seconds:.2f} and {more_seconds:.2f} s ({more_seconds / seconds:.1f}x), "
                    f"peak {peak:.0f} and {higher_peak:.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
