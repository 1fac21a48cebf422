"""Time a model's predictions on made-up inputs, and show which layers take the time.

A graph without weights gets random ones. A batch norm, a sum or an activation that is fused into a layer counts as
part of that layer. OMP_NUM_THREADS sets the number of threads.

example:
  relight bench resnet-50 --input data=1,3,224,224
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from relight._apps.cli import models, output
from relight._apps.cli.flops import flops_of
from relight._apps.cli.output import amount, counted, say, shape_text
from relight._apps.tools.checkpoints import Checkpoint
from relight._core.ops.plan import Plan
from relight._core.runtime.array import Array
from relight._core.types import devices
from relight._core.types.specs import Facts, Spec
from relight._debug.profiling import Timer

_SECONDS, _LEAST_RUNS, _MOST_RUNS = 2, 3, 1000


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    models.add_model_arguments(parser)
    models.add_device_option(parser)
    parser.add_argument(
        "--runs", type=models.positive, metavar="N", help="how many to time (default: 2 seconds' worth)"
    )
    parser.add_argument("--top", type=models.positive, default=15, metavar="N", help="list N layers (default: 15)")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    """Time whole predictions, and then each step."""
    with output.progress() as show:
        show("loading")
        model = models.load(args)
        if model.params_file is None:
            model.check_supported()
        else:
            model.check_runnable()
        given = models.given_inputs(model, args)
        assumed = models.guess_inputs(model, given)
        inputs = models.input_specs(model, given | assumed)
        arrays = model.weights | _random_weights(model, given | assumed) | models.sample_inputs(model, inputs)
        arrays = {name: models.on_device(array, args.device) for name, array in arrays.items()}

        def predict() -> float:
            start = time.perf_counter()
            model.run(arrays, args.device)
            devices.synchronize()
            return (time.perf_counter() - start) * 1e3

        show("compiling")
        first, second = predict(), predict()
        runs = args.runs or min(max(round(_SECONDS * 1e3 / second), _LEAST_RUNS), _MOST_RUNS)
        times = []
        for number in range(runs):
            show(f"timing: run {number + 1} of {runs}")
            times.append(predict())
        show("timing the layers")
        layers = _by_layer(model, given | assumed, predict, runs // 4 + 1)

    report = {
        "inputs": {name: list(inputs[name].shape) for name in model.named("data")},
        "device": str(args.device),
        "threads": torch.get_num_threads(),
        "runs": runs,
        "first_ms": first,
        "median_ms": statistics.median(times),
        "min_ms": min(times),
        "p90_ms": float(np.percentile(times, 90)),
        "layers": layers,
    }
    if args.json:
        output.print_json(report)
    else:
        _print(report, args.top)
    if model.missing:
        output.note("the model has no weights, so it ran with random ones.")
    models.note_guess(model, given, assumed)


def _random_weights(model: Checkpoint, given: Mapping[str, Facts]) -> dict[str, Array]:
    """Return positive weights, as variances must be, of a size that keeps the layers' results far from overflow."""
    generator, specs = np.random.default_rng(0), model.specs(given)

    def made_up(spec: Spec) -> Array:
        values = generator.random(spec.shape, np.float32) + 0.5
        return Array.from_numpy(values / np.prod(spec.shape[1:]), spec.dtype)

    return {name: made_up(specs[name]) for name in model.missing}


class _Stopwatch(Timer):
    def __init__(self) -> None:
        #: The milliseconds under each name, since this was last cleared.
        self.totals: dict[str, float] = defaultdict(float)

    def timed(self, plan: Plan, node: str, start: int, end: int) -> None:
        self.totals[node or plan.call.op.name] += (end - start) / 1e6


def _by_layer(
    model: Checkpoint, given: Mapping[str, Facts], predict: Callable[[], float], runs: int
) -> list[dict[str, Any]]:
    """Return the median time of the steps that each layer became, the slowest first."""
    stopwatch, times = _Stopwatch(), defaultdict(list)
    stopwatch.select(calls=True, steps=True)
    try:
        predict()  # This compiles the graph again, with its layers apart.
        for _ in range(runs):
            stopwatch.totals.clear()
            predict()
            for name, total in stopwatch.totals.items():
                times[name].append(total)
    finally:
        stopwatch.select(calls=False, steps=False)
    facts, layers = model.infer(given), {node.name: node for node in model.graph.nodes}
    rows: list[dict[str, Any]] = []
    for name, each in times.items():
        node = layers.get(name)  # Steps in the body of a loop have none.
        operator = "" if node is None else node.call.op.name if node.call else "(change of layout)"
        rows.append(
            {"name": name, "operator": operator, "ms": statistics.median(each), "flops": node and flops_of(node, facts)}
        )
    return sorted(rows, key=lambda row: row["ms"], reverse=True)


def _print(report: Mapping[str, Any], top: int) -> None:
    layers = report["layers"]
    total, rest = sum(each["ms"] for each in layers), layers[top:]
    shown = layers[:top]
    if rest:
        name = f"({counted(len(rest), 'other')})"
        shown.append({"name": name, "operator": "", "ms": sum(each["ms"] for each in rest)})
    rows = [
        [
            each["name"],
            each["operator"],
            f"{each['ms']:.3f}",
            f"{each['ms'] / total:.1%}",
            amount(each["flops"] / each["ms"] * 1e3) if each.get("flops") else "",
        ]
        for each in shown
    ]
    output.table(["Layer", "Operator", "ms", "Share", "FLOP/s"], rows, "<<>>>")
    say()
    lines = {
        "Input": ", ".join(f"{name} {shape_text(shape)}" for name, shape in report["inputs"].items()),
        "Device": f"{report['device']}, {counted(report['threads'], 'thread')}",
        "First run": f"{report['first_ms']:,.2f} ms, with compiling",
        "Latency": f"{report['median_ms']:,.2f} ms (median of {counted(report['runs'], 'run')}; "
        f"fastest {report['min_ms']:,.2f}, 90% under {report['p90_ms']:,.2f})",
    }
    output.table([], lines.items())
