#!/usr/bin/env python3
"""`relight im2rec`, at the path where programs look for MXNet's tools."""

import sys

from relight._cli import main

if __name__ == "__main__":
    sys.exit(main(["im2rec", *sys.argv[1:]]))
