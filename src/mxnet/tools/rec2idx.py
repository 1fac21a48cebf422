#!/usr/bin/env python3
"""`relight rec2idx`, at the path where programs look for MXNet's tools."""

import sys

from relight._cli import main

if __name__ == "__main__":
    sys.exit(main(["rec2idx", *sys.argv[1:]]))
