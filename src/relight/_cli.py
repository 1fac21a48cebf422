"""The `relight` command.

A subcommand is a module of `relight._apps.cli`, with `configure(parser)` and `run(args)`; its docstring is its help.
`run` returns the exit status, or `None` for success. Only the chosen module is imported, so `doctor` works when `mxnet`
is broken.
"""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import relight
from relight._apps.cli import output
from relight._core.types.errors import MXNetError

_COMMANDS = {
    "inspect": "describe a model, an array file or a RecordIO file",
    "predict": "run a model on arrays or images",
    "bench": "time a model, and each of its layers",
    "convert": "convert a model to ONNX, torch.export or safetensors",
    "quantize": "quantise a model to int8, given samples of its inputs",
    "check": "list what a code base uses that Relight lacks or treats differently",
    "run": "run an old script, with NumPy as it was in version 1.23",
    "im2rec": "list images, or pack them into a RecordIO file",
    "rec2idx": "write the index of a RecordIO file",
    "launch": "run a job of several workers on this machine",
    "install": "install an old project's requirements beside Relight",
    "doctor": "describe this installation, and look for faults in it",
}
_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        output.complain(f"{message} (see `{self.prog} --help`)")
        self.exit(_MISUSED)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        args = _parse(sys.argv[1:] if argv is None else list(argv))
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: output.note(str(message))
            status = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python flushes again on its way out, and must not fail then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if args.traceback:
            raise
        is_expected = isinstance(error, output.CommandError | MXNetError | OSError | ImportError)
        output.complain(str(error) if is_expected else f"{error!r} (`relight --traceback ...` shows where)")
        return _FAILED
    return status or 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="relight",
        description="Look into, run and convert MXNet models, and check old code.",
        epilog="`relight COMMAND --help` describes a command.",
    )
    parser.add_argument("--version", action="version", version=f"relight {relight.__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error arose")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen = next((word for word in argv if not word.startswith("-")), None)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter)
        if name == chosen:
            try:
                module = importlib.import_module(f"relight._apps.cli.{name}")
            except Exception as error:
                output.complain(f"cannot start: {error!r}. `relight doctor` may say why.")
                parser.exit(_FAILED)
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.configure(command)
    return parser.parse_args(argv or ["--help"])
