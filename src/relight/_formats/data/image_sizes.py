"""How many pixels an image file claims, read before OpenCV takes memory for them.

OpenCV cannot be asked for a size alone. Pillow cannot identify some files that OpenCV decodes, such as floating-point
TIFFs and PNGs with damaged metadata, and those would have to be either refused or left unchecked.
"""

import contextlib
import os
import re
import struct

from relight._core.types.errors import FormatError

#: Any file may have this many pixels. A JPEG gets fewer, because its decoder makes up whatever is missing.
_FREE_PIXELS, _FREE_JPEG_PIXELS = 1 << 27, 1 << 24
_PIXELS_PER_BYTE = 512

_JPEG_SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd9\xff]")  # The other markers have no length.
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TIFF_SIZES, _TIFF_TILE_SIZES = (256, 257), (322, 323)
_TIFF_NUMBERS = {1: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i", 16: "Q", 17: "q"}

_Size = tuple[int, int]


def check_size(data: bytes | memoryview) -> None:
    """Refuse an image whose size is out of all proportion to its file's, unless the user has set OpenCV's limit."""
    width, height = claimed_size(data)
    free = _FREE_JPEG_PIXELS if data[:2] == b"\xff\xd8" else _FREE_PIXELS
    if width * height > free + _PIXELS_PER_BYTE * len(data) and "OPENCV_IO_MAX_IMAGE_PIXELS" not in os.environ:
        raise FormatError(
            f"the image claims {width} by {height} pixels, but has only {len(data)} bytes. "
            "If that is right, set OPENCV_IO_MAX_IMAGE_PIXELS."
        )


def claimed_size(data: bytes | memoryview) -> _Size:
    """Return the width and height in a compressed image's header, or zeros. OpenCV judges a header that is damaged."""
    start = bytes(data[:16])
    with contextlib.suppress(struct.error, OverflowError):
        if start.startswith(b"\xff\xd8"):
            return _jpeg(data)
        if start.startswith(b"\x89PNG"):
            return struct.unpack_from(">II", data, 16)
        if start.startswith(b"GIF8"):
            return struct.unpack_from("<HH", data, 6)
        if start.startswith(b"BM"):
            width, height = struct.unpack_from("<HH" if start[14:] == b"\x0c\0" else "<ii", data, 18)
            return abs(width), abs(height)
        if start[8:12] == b"WEBP":
            return _webp(data, start[12:])
        if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            return _tiff(data, "<" if start.startswith(b"II") else ">", is_big=b"+" in start[:4])
        if start[4:8] == b"jP  " or start.startswith(b"\xff\x4f\xff\x51"):
            return _after(rb"\xff\x4f\xff\x51", data)  # JPEG 2000.
        if start[4:8] == b"ftyp":
            return _after(rb"ispe", data)  # AVIF.
    return 0, 0


def _jpeg(data: bytes | memoryview) -> _Size:
    position = 2
    while segment := _JPEG_SEGMENT.search(data, position):
        position = segment.end()
        if data[position - 1] in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, position + 3)
            return width, height
        position += struct.unpack_from(">H", data, position)[0]
    return 0, 0


def _webp(data: bytes | memoryview, kind: bytes) -> _Size:
    if kind == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def _tiff(data: bytes | memoryview, order: str, is_big: bool) -> _Size:
    (directory,) = struct.unpack_from(order + ("8xQ" if is_big else "4xI"), data)
    counter, entry = (
        struct.Struct(order + ("Q" if is_big else "H")),
        struct.Struct(order + ("HH8x8s" if is_big else "HH4x4s")),
    )
    (count,) = counter.unpack_from(data, directory)
    tags: dict[int, int] = {}
    for number in range(count):
        tag, kind, value = entry.unpack_from(data, directory + counter.size + number * entry.size)
        if tag in _TIFF_SIZES + _TIFF_TILE_SIZES and kind in _TIFF_NUMBERS:
            form = struct.Struct(order + _TIFF_NUMBERS[kind])
            place = (value, 0) if form.size <= len(value) else (data, *struct.unpack(order + "I", value))
            tags.setdefault(tag, form.unpack_from(*place)[0])
    width, height = (max(tags.get(tag, 0) for tag in pair) for pair in zip(_TIFF_SIZES, _TIFF_TILE_SIZES, strict=True))
    return width, height


def _after(mark: bytes, data: bytes | memoryview) -> _Size:
    """Read a size that stands four bytes after a mark."""
    found = re.search(mark, data)
    return struct.unpack_from(">II", data, found.end() + 4) if found else (0, 0)
