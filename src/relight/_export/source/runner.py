"""The program that runs a written file. It is started by its path, and cannot import Relight.

It reads requests from its standard input, a line each: the path of a source file, and that of a file of inputs. It
replaces the inputs by the outputs, and answers with a line that is empty or holds the error.
"""

import json
import os
import runpy
import sys
from functools import cache
from typing import Any


def main() -> None:
    """Serve requests until the input ends. The argument is the module search path."""
    sys.path[:] = json.loads(sys.argv[1])
    blocked: dict[str, Any] = dict.fromkeys(["relight", "mxnet", "singa"])
    sys.modules.update(blocked)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not be taken for an answer.

    import torch

    @cache
    def loaded(source: str) -> Any:
        return runpy.run_path(source)["load"]()

    for request in sys.stdin:
        source, tensors = json.loads(request)
        try:
            with torch.no_grad():
                found = loaded(source)(*torch.load(tensors, weights_only=True))
            torch.save([each.clone() for each in (found if isinstance(found, tuple) else [found])], tensors)
            fault = ""
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
        print(json.dumps(fault), file=answers, flush=True)


if __name__ == "__main__":
    main()
