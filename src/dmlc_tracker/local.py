"""Jobs on this machine."""

import argparse
import sys

from relight._cli import main


def submit(args: argparse.Namespace) -> None:
    """Run a job to its end. If it fails, exit with its status."""
    variables = [f"--env-worker={each}" for each in args.env_worker] + [
        f"--env-server={each}" for each in args.env_server
    ]
    counts = [f"--num-workers={args.num_workers}", f"--num-servers={args.num_servers or 0}"]
    if status := main(["launch", *counts, *variables, "--", *args.command]):
        sys.exit(status)
