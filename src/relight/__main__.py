"""`python -m relight` is the `relight` command."""

import sys

from relight._cli import main

if __name__ == "__main__":
    sys.exit(main())
