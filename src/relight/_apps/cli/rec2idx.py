"""Write the index of a RecordIO file, as MXNet's tools/rec2idx.py does. The keys count from 0.

example:
  relight rec2idx train.rec train.idx
"""

import argparse
import os

from relight._apps.cli import output
from relight._apps.cli.output import CommandError
from relight._formats.data.records import RecordFile, is_record_file
from relight._formats.saving.files import replacing


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("record", help="the .rec file to read")
    parser.add_argument("index", help="the .idx file to write")


def run(args: argparse.Namespace) -> None:
    """Write the index, unless the file is damaged."""
    records, count = RecordFile(args.record), 0
    if os.path.isfile(args.index) and is_record_file(args.index):  # As after `rec2idx *.rec`.
        raise CommandError(f"the index would replace {args.index!r}, which is a RecordIO file itself.")
    with replacing(args.index) as index:
        for count, offset in enumerate(records.offsets(0, records.size), 1):
            index.write(b"%d\t%d\n" % (count - 1, offset))
    output.say(f"{args.index}: {output.counted(count, 'record')}")
