"""Fetching files. Nothing takes a file's place until it is whole and has the right hash."""

import contextlib
import hashlib
import os
import posixpath
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import IO

from mxnet._errors import ValueAssertionError
from relight._engine import FormatError, MXNetError
from relight._engine.formats import Path, guess_contents, replacing

_CHUNK = 1 << 16
_PATIENCE = 60  # Seconds of silence from the server.


class DownloadError(MXNetError, OSError):
    """A file that could not be fetched."""

    #: Whether another attempt may succeed.
    is_transient = True


class WrongHashError(MXNetError, ValueError, UserWarning):
    """A file that is not the one expected. The last two bases are what MXNet raised."""


def check_sha1(filename: Path, sha1_hash: str) -> bool:
    """Return whether a file has the given SHA-1, in hexadecimal."""
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash.lower()


def is_there(path: Path, sha1_hash: str | None) -> bool:
    """Return whether a file exists, with the hash if one is given."""
    return os.path.isfile(path) and (not sha1_hash or check_sha1(path, sha1_hash))


def download(
    url: str,
    path: Path | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetch a URL to `path`, which is a file or a folder, and return the file's path.

    A file that is already there is kept, unless `overwrite` is set or its hash is not `sha1_hash`.
    `retries` is the number of attempts. Progress is shown on standard error.
    """
    if retries < 0:
        raise ValueAssertionError(f"retries must not be negative, but is {retries}.")
    target = "" if path is None else os.path.expanduser(path)
    if not os.path.basename(target) or os.path.isdir(target):
        if (name := url.rpartition("/")[2]) in ("", ".", ".."):
            raise ValueAssertionError(f"{url!r} does not end in the name of a file, so path must give one.")
        target = os.path.join(target, name)
    if not verify_ssl:
        warnings.warn("Unverified HTTPS request: with verify_ssl=False, anyone can pose as the server.", stacklevel=2)
    if not overwrite and is_there(target, sha1_hash):
        return target
    os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
    print(f"Downloading {target} from {url}...", file=sys.stderr)
    attempt = 1
    while True:
        try:
            _save(_fetch(url, verify_ssl), target, sha1_hash, url)
            return target
        except (DownloadError, WrongHashError) as error:
            if attempt >= retries or not getattr(error, "is_transient", True):
                raise
            print(f"Attempt {attempt} of {retries} failed: {error}", file=sys.stderr)
        time.sleep(min(0.1 * 2**attempt, 10))
        attempt += 1


def _fetch(url: str, verify_ssl: bool) -> Iterator[bytes]:
    import requests

    try:
        with requests.get(url, stream=True, verify=verify_ssl, timeout=_PATIENCE) as response:
            if response.status_code == 200:
                length = "" if "Content-Encoding" in response.headers else response.headers.get("Content-Length", "")
                yield from _with_progress(response.iter_content(_CHUNK), int(length) if length.isdecimal() else 0)
                return
            failure = DownloadError(f"cannot download {url}: the server said {response.status_code} {response.reason}.")
            failure.is_transient = response.status_code >= 500 or response.status_code in (408, 429)
    except requests.RequestException as error:
        failure = DownloadError(f"cannot download {url}: {error}")
        failure.is_transient = not isinstance(error, ValueError | requests.exceptions.SSLError)
    raise failure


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


def _save(chunks: Iterable[bytes], target: str, sha1_hash: str | None, origin: str) -> None:
    digest, start = hashlib.sha1(), b""
    with replacing(target) as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
            start = start or chunk[:64]
        if sha1_hash and digest.hexdigest() != sha1_hash.lower():
            page = guess_contents(start) if start.lstrip().startswith(b"<") else ""
            raise WrongHashError(f"{origin} has the SHA-1 hash {digest.hexdigest()}, not {sha1_hash}.{page}")


def unpack_download(url: str, sha1_hash: str | None, folder: str, wanted: Mapping[str, str]) -> None:
    """Put the files of a zip or tar archive into a folder, unless they are there. `wanted` has their hashes by name.

    An archive whose own hash is known is kept in the folder too. The paths in an archive are never used.
    """
    missing = {name: sha1 for name, sha1 in wanted.items() if not is_there(os.path.join(folder, name), sha1)}
    if not missing:
        return
    os.makedirs(folder, exist_ok=True)
    with contextlib.nullcontext(folder) if sha1_hash else tempfile.TemporaryDirectory(dir=folder) as place:
        for name, member in _members(download(url, place, sha1_hash=sha1_hash), url):
            if name in missing:
                chunks = iter(partial(member.read, _CHUNK), b"")
                _save(chunks, os.path.join(folder, name), missing.pop(name), f"{name} in {url}")
    if missing:
        raise FormatError(f"{url} does not hold {', '.join(missing)}.")


def _members(path: str, url: str) -> Iterator[tuple[str, IO[bytes]]]:
    import tarfile
    import zipfile

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            for name in zipped.namelist():
                with zipped.open(name) as member:
                    yield posixpath.basename(name), member
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tarred:
            for entry in tarred:
                if entry.isfile() and (file := tarred.extractfile(entry)):
                    yield posixpath.basename(entry.name), file
    else:
        with open(path, "rb") as stranger:
            raise FormatError(f"{url} is not a whole archive.{guess_contents(stranger.read(64))}")
