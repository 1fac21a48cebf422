"""Modules that protoc wrote before version 3.19, which protobuf 4 refuses to import."""

import importlib
from types import ModuleType

from relight._legacy.imports import Step


def run_generated_module(run: Step, module: ModuleType) -> None:
    """Run a `_pb2` module. If it is refused, make its classes from the schema that it has registered by then."""
    try:
        run(module)
    except TypeError as error:
        schema = vars(module).get("DESCRIPTOR")
        if schema is None or not str(error).startswith("Descriptors cannot"):
            raise
        builder = importlib.import_module("google.protobuf.internal.builder")
        builder.BuildMessageAndEnumDescriptors(schema, vars(module))
        builder.BuildTopDescriptorsAndMessages(schema, module.__name__, vars(module))
