"""`python -m relight` is the `relight` command."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts the current folder first, where a file of the code that is to be checked could pass for a module.
    if Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
        del sys.path[0]

    from relight._cli import main

    sys.exit(main())
