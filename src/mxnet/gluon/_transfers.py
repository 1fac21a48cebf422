"""Reading one source's reply, and refusing one that is not the whole file."""

import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any
from urllib.parse import urlsplit

from mxnet.gluon._sources import is_local
from relight._engine import MXNetError

_CHUNK = 1 << 16
_PATIENCE = 15, 60  # Seconds to connect, and of silence after that.
_ARCHIVES = ".zip", ".npz", ".gz", ".tgz", ".bz2", ".xz"
_NEVER_PAGES = *_ARCHIVES, ".tar", ".params", ".json", ".rec", ".idx", ".npy", ".pkl", ".onnx", ".jpg", ".png"


class DownloadError(MXNetError, OSError):
    """A file that could not be fetched."""

    #: Whether another attempt may succeed.
    is_transient = True


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of a file."""
    return iter(partial(file.read, _CHUNK), b"")


def contents_of(source: str, verify_ssl: bool = True) -> Iterator[bytes]:
    """Yield the bytes at a URL, or in a file of the mirror. If they are not all there, the last step raises."""
    import requests

    try:
        if is_local(source):
            with open(source, "rb") as file:
                yield from chunks_of(file)
            return
        with requests.get(source, stream=True, verify=verify_ssl, timeout=_PATIENCE) as response:
            if response.status_code == 200:
                yield from _body(response, urlsplit(source).path.lower())
                return
            failure = DownloadError(f"the server said {response.status_code} {response.reason}.")
            failure.is_transient = response.status_code >= 500 or response.status_code in (408, 429)
    except requests.RequestException as error:
        failure = DownloadError(str(error))
        failure.is_transient = not isinstance(error, ValueError | requests.exceptions.SSLError)
    except OSError as error:
        if isinstance(error, DownloadError):
            raise
        failure = DownloadError(f"{error.strerror}.")
        failure.is_transient = False
    raise failure


def _body(response: Any, path: str) -> Iterator[bytes]:
    length = response.headers.get("Content-Length", "")
    promised = int(length) if length.isdecimal() and "Transfer-Encoding" not in response.headers else None
    is_encoded = "Content-Encoding" in response.headers
    chunks = _with_progress(response.iter_content(_CHUNK), 0 if is_encoded else promised or 0)
    if promised is None and path.endswith(_ARCHIVES):
        chunks = _if_whole(chunks)
    for number, chunk in enumerate(chunks):
        # A host that has been given up often answers every request with a page.
        if (
            number == 0
            and path.endswith(_NEVER_PAGES)
            and chunk.lstrip().lower().startswith((b"<!doctype h", b"<html"))
        ):
            failure = DownloadError("the server sent a web page in its place.")
            failure.is_transient = False
            raise failure
        yield chunk
    if promised is not None and response.raw.tell() < promised:  # urllib3 before version 2 does not check this.
        raise DownloadError(f"the reply was cut off after {response.raw.tell()} of {promised} bytes.")


def _if_whole(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A reply that gives no length may end anywhere. But an archive marks its own end."""
    import bz2
    import gzip
    import lzma
    import zipfile
    import zlib

    unpackers: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
    with tempfile.TemporaryFile() as file:
        file.writelines(chunks)
        file.seek(0)
        start = file.read(2)
        file.seek(0)
        is_whole = zipfile.is_zipfile(file) if start == b"PK" else len(start) == 2
        if start in unpackers:
            try:
                with unpackers[start](file) as unpacked:
                    unpacked.seek(0, 2)
            except (EOFError, OSError, lzma.LZMAError, zlib.error):
                is_whole = False
        if not is_whole:
            raise DownloadError("the reply was cut off before the end of the archive.")
        file.seek(0)
        yield from chunks_of(file)


def _with_progress(chunks: Iterable[bytes], total: int) -> Iterator[bytes]:
    """A terminal gets one line that changes, and a log a new line now and then."""
    pause, ending = (0.2, "\r") if sys.stderr.isatty() else (10, "\n")
    done, shown_at = 0, time.monotonic()

    def show(end: str) -> None:
        share = f" of {total / 1e6:.1f} MB ({100 * done // total}%)" if total else " MB"
        print(f"  {done / 1e6:.1f}{share}", end=end, file=sys.stderr, flush=True)

    for chunk in chunks:
        done += len(chunk)
        if time.monotonic() - shown_at > pause:
            show(ending)
            shown_at = time.monotonic()
        yield chunk
    show("\n")
