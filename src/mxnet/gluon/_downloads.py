"""Fetching files. Nothing takes a file's place until it is whole and has the right hash."""

import contextlib
import hashlib
import os
import posixpath
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import IO

from mxnet._errors import ValueAssertionError
from mxnet.gluon._sources import is_local, sources_of, unpacked_sources
from mxnet.gluon._transfers import DownloadError, chunks_of, contents_of
from relight._engine import FormatError, MXNetError
from relight._engine.formats import Path, guess_contents, replacing


class WrongHashError(MXNetError, ValueError, UserWarning):
    """A file that is not the one expected. The last two bases are what MXNet raised."""

    #: Whether another attempt may succeed.
    is_transient = False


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
    `retries` is the number of attempts at each source. Progress is shown on standard error.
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
    sources = sources_of(url, has_hash=bool(sha1_hash))
    ways = {source: partial(_copy, source, target, sha1_hash, verify_ssl) for source in sources}
    advice = f"To supply it by hand, save it as {_described(target, sha1_hash)}."
    _try_in_turn(ways, os.path.basename(target), "" if overwrite else advice, retries)
    return target


def unpack_download(url: str, sha1_hash: str | None, folder: str, wanted: Mapping[str, str]) -> None:
    """Put the files of a zip or tar archive into a folder, unless they are there. `wanted` has their hashes by name.

    An archive that is in the folder is used, and one whose own hash is known is kept there. The paths in an archive
    are never used.
    """
    missing = {name: sha1 for name, sha1 in wanted.items() if not is_there(os.path.join(folder, name), sha1)}
    if not missing:
        return
    os.makedirs(folder, exist_ok=True)
    name = url.rpartition("/")[2]
    archive = os.path.join(folder, name)

    def fetch_and_unpack(source: str) -> None:
        with contextlib.nullcontext(folder) if sha1_hash else tempfile.TemporaryDirectory(dir=folder) as place:
            _copy(source, os.path.join(place, name), sha1_hash)
            _unpack(os.path.join(place, name), folder, missing)

    def fetch_each(sources: Iterable[str]) -> None:
        for source, (member, sha1) in zip(sources, missing.items(), strict=True):
            _copy(source, os.path.join(folder, member), sha1)

    ways = {archive: partial(_unpack, archive, folder, missing)} if os.path.isfile(archive) else {}
    for source in sources_of(url, has_hash=True):
        ways.setdefault(source, partial(fetch_and_unpack, source))
    for sources in zip(*(unpacked_sources(url, member) for member in missing), strict=False):
        ways[sources[0]] = partial(fetch_each, sources)
    members = ", ".join(_described(os.path.join(folder, member), sha1) for member, sha1 in missing.items())
    _try_in_turn(ways, name, f"To supply it by hand, save it as {_described(archive, sha1_hash)}, or save {members}.")


def _try_in_turn(ways: Mapping[str, Callable[[], None]], name: str, advice: str, retries: int = 5) -> None:
    """Try each source once before any is tried again, so that a host which is down delays the next one little."""
    failures: dict[str, Exception] = {}
    for attempt in range(max(retries, 1)):
        waiting = [source for source in ways if attempt == 0 or getattr(failures[source], "is_transient", False)]
        if attempt and waiting:
            time.sleep(min(0.1 * 2**attempt, 10))
        for source in waiting:
            print(f"Fetching {name} from {source}...", file=sys.stderr)
            try:
                return ways[source]()
            except (DownloadError, WrongHashError, FormatError) as error:
                print(f"  That failed: {error}", file=sys.stderr)
                failures[source] = error
    # The kind of error tells whether any source answered.
    kind = next((type(each) for each in failures.values() if not isinstance(each, DownloadError)), DownloadError)
    lines = [f"cannot download {name}.", *(f"  {source}: {error}" for source, error in failures.items()), advice]
    raise kind("\n".join(lines).rstrip())


def _described(path: str, sha1_hash: str | None) -> str:
    remarks = [f"SHA-1 {sha1_hash}"] if sha1_hash else []
    remarks += ["the file that is there is another"] if os.path.isfile(path) else []
    return os.path.abspath(path) + (f" ({'; '.join(remarks)})" if remarks else "")


def _copy(source: str, target: str, sha1_hash: str | None, verify_ssl: bool = True) -> None:
    try:
        _save(contents_of(source, verify_ssl), target, sha1_hash, "it")
    except WrongHashError as error:
        error.is_transient = not is_local(source)  # The reply may have been cut off.
        raise


def _save(chunks: Iterable[bytes], target: str, sha1_hash: str | None, subject: str) -> None:
    digest, start = hashlib.sha1(), b""
    with replacing(target) as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
            start = start or chunk[:64]
        if sha1_hash and digest.hexdigest() != sha1_hash.lower():
            page = guess_contents(start) if start.lstrip().startswith(b"<") else ""
            raise WrongHashError(f"{subject} has the SHA-1 hash {digest.hexdigest()}, not {sha1_hash}.{page}")


def _unpack(archive: str, folder: str, wanted: Mapping[str, str]) -> None:
    import tarfile
    import zipfile
    import zlib

    missing = dict(wanted)
    try:
        for name, member in _members(archive):
            if name in missing:
                _save(chunks_of(member), os.path.join(folder, name), missing.pop(name), f"{name} in it")
    except (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError(f"it is not a whole archive: {error}.") from None
    if missing:
        raise FormatError(f"it does not hold {', '.join(missing)}.")


def _members(path: str) -> Iterator[tuple[str, IO[bytes]]]:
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
            raise FormatError(f"it is not a whole archive.{guess_contents(stranger.read(64))}")
