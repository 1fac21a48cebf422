"""List the images in a folder, or pack listed images into a RecordIO file and its index.

The options and the files are those of MXNet's tools/im2rec.py.

examples:
  relight im2rec --list --recursive --train-ratio 0.9 pets photos    write pets_train.lst and pets_val.lst
  relight im2rec --resize 256 --num-thread 8 pets photos             write a .rec and an .idx for each pets*.lst
"""

import argparse
import os
import random
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from mxnet import recordio
from relight._apps.cli import output
from relight._apps.cli.output import CommandError
from relight._core.types.errors import FormatError
from relight._formats.data import images, tables
from relight._formats.data.tables import ListedImage
from relight._formats.saving.files import replacing, saving_together
from relight._ops.vision.opencv_calls import Pixels, opencv

_SHUFFLE_SEED = 100  # MXNet's, so that a folder is split as it was.
_TASKS_FOR_A_THREAD = 8


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("prefix", help="how the names of the lists begin, or a folder of lists")
    parser.add_argument("root", help="the folder of images")
    add = parser.add_argument_group("making lists").add_argument
    add("--list", action="store_true", help="write PREFIX.lst, and pack nothing")
    add("--exts", nargs="+", default=[".jpeg", ".jpg", ".png"], help="the extensions of images")
    add("--chunks", type=int, default=1, help="divide the images among so many lists")
    add("--train-ratio", type=float, default=1.0, help="the share of PREFIX_train.lst; PREFIX_val.lst gets the rest")
    add("--test-ratio", type=float, default=0.0, help="the share of PREFIX_test.lst")
    add("--recursive", action="store_true", help="look in subfolders too, and give each its own label")
    add("--no-shuffle", dest="shuffle", action="store_false", help="list the images in the order of their names")
    add = parser.add_argument_group("packing").add_argument
    add("--pass-through", action="store_true", help="store each file as it is")
    add("--resize", type=int, default=0, help="scale the shorter side to so many pixels")
    add("--center-crop", action="store_true", help="keep the largest square in the centre")
    add("--quality", type=int, default=95, help="JPEG's quality, to 100, or PNG's compression, to 9 (default: 95)")
    add("--num-thread", type=int, default=1, help="encode so many images at once; the order stays the list's")
    add("--color", type=int, default=1, choices=[-1, 0, 1], help="1 for colour, 0 for grey, -1 for the file's channels")
    add("--encoding", default=".jpg", choices=[".jpg", ".png"], help="the format of the stored images")
    add("--pack-label", action="store_true", help="store all of an image's labels, and not only the first")


def run(args: argparse.Namespace) -> None:
    """Write the lists, or the records."""
    if not os.path.isdir(args.root):
        raise CommandError(f"there is no folder {args.root!r}.")
    if args.chunks < 1 or args.resize < 0 or not (0 <= args.train_ratio <= 1 and 0 <= args.test_ratio <= 1):
        raise CommandError("--chunks must be 1 or more, --resize 0 or more, and each ratio from 0 to 1.")
    prefix = Path(os.path.abspath(args.prefix))
    if args.list:
        return _write_lists(prefix, args)
    folder, start = (prefix, "") if prefix.is_dir() else (prefix.parent, prefix.name)
    lists = sorted(each for each in folder.glob("*.lst") if each.name.startswith(start) and each.is_file())
    if prefix.is_dir() and not lists:  # As in `im2rec photos photos`, whose list lies beside the folder.
        lists = sorted(each for each in prefix.parent.glob("*.lst") if each.name.startswith(prefix.name))
    if not lists:
        raise CommandError(f"no .lst file has a name that begins with {args.prefix!r}. Make one with --list.")
    for each in lists:
        if each.stat().st_size:
            _pack_list(each, args)
        else:
            output.note(f"{each} is empty, so it gets no records.")


def _write_lists(prefix: Path, args: argparse.Namespace) -> None:
    lines = [f"{key}\t{label:f}\t{path}\n" for key, (path, label) in enumerate(_labelled_images(args))]
    if not lines:
        advice = "" if args.recursive else " To look in its subfolders, add --recursive."
        raise CommandError(f"{args.root!r} has no file that ends in {' or '.join(args.exts)}.{advice}")
    if args.train_ratio == 1 and args.test_ratio:
        output.note("--test-ratio has no effect while --train-ratio is 1.")
    if args.shuffle:
        random.Random(_SHUFFLE_SEED).shuffle(lines)
    size = -(-len(lines) // args.chunks)
    with saving_together():
        for chunk in range(args.chunks):
            stem = f"{prefix}_{chunk}" if args.chunks > 1 else prefix
            for suffix, share in _shares(size, args.train_ratio, args.test_ratio).items():
                with replacing(f"{stem}{suffix}.lst") as file:
                    text = "".join(lines[chunk * size : (chunk + 1) * size][share])
                    file.write(text.encode(errors="surrogateescape"))


def _labelled_images(args: argparse.Namespace) -> Iterator[tuple[str, int]]:
    """Yield each image's path from the root, and its label. Folders that hold images are numbered, and printed."""
    extensions, label = {each.lower() for each in args.exts}, 0
    for folder, subfolders, names in os.walk(args.root, followlinks=True):
        way = [each.resolve() for each in (Path(folder), *Path(folder).parents) if each.is_relative_to(args.root)]
        # A link to a folder that the walk came through, or to one above it, would lead round in a circle.
        inner = [name for name in subfolders if not any(at.is_relative_to(Path(folder, name).resolve()) for at in way)]
        subfolders[:] = sorted(inner) if args.recursive else []
        paths = [Path(folder, name) for name in sorted(names)]
        found = [os.path.relpath(p, args.root) for p in paths if p.suffix.lower() in extensions and p.is_file()]
        if unfit := [path for path in found if set(path) & set("\t\r\n")]:
            raise CommandError(f"a list cannot hold {unfit[0]!r}, which has a tab or a line end. Rename it.")
        yield from ((Path(path).as_posix(), label) for path in found)  # Such a list serves on any system.
        if found and args.recursive:
            output.say(f"{Path(os.path.relpath(folder, args.root)).as_posix()} {label}")
            label += 1


def _shares(size: int, train_ratio: float, test_ratio: float) -> dict[str, slice]:
    """Return the part of a chunk that each list gets. The last takes what rounding leaves over."""
    if train_ratio == 1:
        return {"": slice(None)}
    start = int(size * test_ratio)
    shares = {"_test": slice(start)} if test_ratio else {}
    if train_ratio + test_ratio >= 1:
        return shares | {"_train": slice(start, None)}
    stop = start + int(size * train_ratio)
    return shares | {"_train": slice(start, stop), "_val": slice(stop, None)}


def _pack_list(path: Path, args: argparse.Namespace) -> None:
    listed, packed = list(tables.image_list(path)), 0
    if not args.pack_label and any(len(each.labels) > 1 for each in listed):
        output.note(f"{path} has several labels on a line. Only the first is stored without --pack-label.")
    target = path.with_suffix(".rec")
    with recordio.MXIndexedRecordIO(path.with_suffix(".idx"), target, "w") as writer, output.progress() as show:
        for image, record in _records(listed, args):
            try:
                contents = record.result()
            except (FormatError, OSError) as error:
                output.note(f"{image.path} is left out: {error}")
                continue
            writer.write_idx(image.key, contents)
            packed += 1
            show(f"{target.name}: {packed} of {len(listed)}")
        if not packed:
            raise CommandError(f"none of the images of {path} could be read from {args.root!r}.")
    output.say(f"{target}: {packed} of {output.counted(len(listed), 'image')}")


def _records(listed: list[ListedImage], args: argparse.Namespace) -> Iterator[tuple[ListedImage, "Future[bytes]"]]:
    """Yield each image's task in order. Only a few are started ahead, so memory does not grow with the list."""
    threads, started = max(args.num_thread, 1), deque[tuple[ListedImage, "Future[bytes]"]]()
    with ThreadPoolExecutor(threads) as pool:
        for image in listed:
            started.append((image, pool.submit(_record, image, args)))
            if len(started) > threads * _TASKS_FOR_A_THREAD:
                yield started.popleft()
        yield from started


def _record(image: ListedImage, args: argparse.Namespace) -> bytes:
    labels = image.labels if args.pack_label and len(image.labels) > 1 else image.labels[0]
    path = Path(args.root, image.path)
    contents = (path if path.exists() else Path(args.root, image.path.replace("\\", "/"))).read_bytes()
    if not args.pass_through:
        pixels = _fitted(images.decode_with_flags(contents, args.color, image.path), args.center_crop, args.resize)
        contents = images.encode(pixels, args.encoding, args.quality)
    return recordio.pack((0, labels, image.key, 0), contents)


def _fitted(pixels: Pixels, square: bool, shorter_side: int) -> Pixels:
    (height, width), side = pixels.shape[:2], min(pixels.shape[:2])
    if square:
        top, left = (height - side) // 2, (width - side) // 2
        pixels, height, width = pixels[top : top + side, left : left + side], side, side
    if shorter_side:
        pixels = opencv().resize(pixels, (width * shorter_side // side, height * shorter_side // side))
    return pixels
