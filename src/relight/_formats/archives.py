"""Zip and tar archives, unpacked into a temporary folder within limits. Only folders and plain files are ever made."""

import bz2
import contextlib
import errno
import gzip
import io
import lzma
import os
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

from relight._core.types.errors import FormatError, MXNetError
from relight._formats.saving.files import most_unpacked, reading

ZIP_STARTS = b"PK\3\4", b"PK\5\6"
_COMPRESSIONS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_MOST_MEMBERS, _MOST_LEVELS, _MOST_FOLDERS = 20_000, 4, 32
#: The bytes of a tar member's headers, with its long name and its extended attributes.
_LONGEST_HEADER = 1 << 15
_PIECE = 1 << 20
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, ValueError, RuntimeError, OSError, TypeError, OverflowError, IndexError, MemoryError),
)


def is_archive(path: Path) -> bool:
    """Whether a file starts as a zip, a tar or a compressed file does."""
    if not path.is_file():
        return False
    with reading(path) as file:
        start = file.read(tarfile.BLOCKSIZE)
    return start.startswith((*ZIP_STARTS, *_COMPRESSIONS)) or _is_tar(start)


@contextlib.contextmanager
def naming_damage() -> Iterator[None]:
    """Turn what Python's readers of archives raise in the block into a `FormatError`."""
    try:
        yield
    except MXNetError:
        raise
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # A full disk is no damage, though a seek to before the start is.
        raise FormatError(f"the archive is damaged or cut short: {str(error) or type(error).__name__}") from None


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """Open a member of a zip, so that no more is unpacked than is read."""
    if member.flag_bits & 1:
        raise FormatError(f"{member.filename!r} needs a password. Unpack the archive first.")
    # With its other methods, `zipfile` unpacks all that it reads, however little was asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(f"{member.filename!r} is compressed in an unusual way. Zip it again with deflate.")
    return archive.open(member)


class Unpacker:
    """Owns the folders of some archives, until its `with` block ends. Errors then name the archives, not the folders.

    Archives that lie inside others share their limits.
    """

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        #: The archive that each folder came from.
        self._sources: dict[Path, Path] = {}
        self._bytes_left, self._members_left = most_unpacked(0), _MOST_MEMBERS

    def __enter__(self) -> "Unpacker":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._stack.close()
        if isinstance(error, MXNetError):
            error.args = (self._renamed(str(error)),)

    def unpack(self, archive: Path) -> Path:
        """Return a folder with an archive's contents. A compressed file that is no tar is its folder's only file."""
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="relight-")))
        self._sources[folder] = archive
        with reading(archive) as file, naming_damage():
            if len(self._archives_around(archive)) >= _MOST_LEVELS:
                raise FormatError(f"archives lie inside each other more than {_MOST_LEVELS} deep.")
            if not self.holds(archive):
                self._bytes_left += most_unpacked(archive.stat().st_size) - most_unpacked(0)
            start = file.read(8)
            file.seek(0)
            if start.startswith(ZIP_STARTS):
                self._unzip(file, folder)
                return folder
            stream = next((opener(file) for sign, opener in _COMPRESSIONS.items() if start.startswith(sign)), file)
            is_tar = _is_tar(stream.read(tarfile.BLOCKSIZE))
            stream.seek(0)
            metered = _Metered(stream, self._spend)
            if is_tar:
                self._untar(metered, folder)
            else:
                _write(metered, folder / archive.stem)
        return folder

    def holds(self, path: Path) -> bool:
        """Whether a path is in one of the folders."""
        return bool(self._archives_around(path))

    def shown(self, path: Path) -> Path:
        """Return a path as users know it, in which an archive stands for its folder."""
        return Path(self._renamed(os.fspath(path)))

    def origin(self, path: Path) -> Path:
        """Return the outermost archive that a path came from, or else the path."""
        return [path, *self._archives_around(path)][-1]

    def _archives_around(self, path: Path) -> list[Path]:
        found = []
        while folder := next((each for each in (path, *path.parents) if each in self._sources), None):
            found.append(path := self._sources[folder])
        return found

    def _renamed(self, text: str) -> str:
        for folder, archive in reversed(self._sources.items()):
            old, new = os.fspath(folder), os.fspath(archive)
            if (quoted := repr(old)[1:-1]) != old:  # Messages quote paths, which doubles Windows' backslashes.
                text = text.replace(quoted, repr(new)[1:-1])
            text = text.replace(old, new)
        return text

    def _unzip(self, file: BinaryIO, folder: Path) -> None:
        with zipfile.ZipFile(file) as archive:
            self._spend(sum(member.file_size for member in archive.infolist()))  # `zipfile` gives no more than these.
            for member in archive.infolist():
                target = self._place(folder, member.filename)
                if target and not member.filename.endswith(("/", "\\")):
                    with open_member(archive, member) as contents:
                        _write(contents, target)

    def _untar(self, stream: "_Metered", folder: Path) -> None:
        links: list[tuple[Path, Path | None]] = []
        stream.header_bytes = 0
        with tarfile.TarFile(fileobj=stream) as archive:  # type: ignore[arg-type]
            while member := archive.next():
                stream.header_bytes = None
                self._check_room(member.size)
                target = self._place(folder, member.name)
                if target and member.isfile():
                    self._spend(member.size if member.issparse() else 0)  # Its holes are not in the stream.
                    _write(archive.extractfile(member), target)
                elif target and (member.issym() or member.islnk()):
                    base = posixpath.dirname(member.name) if member.issym() else ""
                    links.append((target, self._place(folder, posixpath.join(base, member.linkname))))
                stream.seek(max(archive.offset - 1, stream.tell()))
                stream.header_bytes = 0
                archive.pax_headers = {}  # Or each member would get a copy of all the global ones so far.
        # `tarfile` takes any header that it cannot read for the end, which would lose the later files unnoticed.
        if stream.last != bytes(tarfile.BLOCKSIZE):
            raise EOFError(f"there is no header at byte {stream.tell() - len(stream.last)}")
        stream.header_bytes = None
        while stream.read(_PIECE):  # The checksum comes last.
            pass
        # A link becomes a copy of another member, so nothing can be read or written through it.
        for target, source in links:
            if source and source != target and source.is_file():
                self._spend(source.stat().st_size)
                with source.open("rb") as contents:
                    _write(contents, target)

    def _place(self, folder: Path, name: str) -> Path | None:
        """Return where a member goes, or `None` for macOS's own files. As in tar, `/` and `..` are dropped."""
        parts = posixpath.normpath(name.replace("\\", "/")).split("/")
        parts = [part.replace(":", "_") if os.name == "nt" else part for part in parts if part not in ("", ".", "..")]
        if len(parts) > _MOST_FOLDERS:
            raise FormatError(f"a member lies more than {_MOST_FOLDERS} folders deep.")
        target = folder.joinpath(*parts)
        self._members_left -= 1 if target.parent.exists() else len(parts)
        if self._members_left < 0:
            raise FormatError(f"it has more than {_MOST_MEMBERS:,} members. If it is sound, unpack it first.")
        return target if parts and "__MACOSX" not in parts and not parts[-1].startswith("._") else None

    def _check_room(self, size: int) -> None:
        if not 0 <= size <= self._bytes_left:
            raise FormatError("it unpacks to far more than a real model would. If it is sound, unpack it first.")

    def _spend(self, size: int) -> None:
        self._check_room(size)
        self._bytes_left -= size


class _Metered:
    """A stream that only goes forwards, and pays for what it reads."""

    def __init__(self, stream: IO[bytes], spend: Callable[[int], None]) -> None:
        self._stream, self._spend, self.tell = stream, spend, stream.tell
        #: What the latest read returned.
        self.last = b""
        #: How much has been read of a tar's header, during one. `tarfile` holds all of that in memory.
        self.header_bytes: int | None = None

    def read(self, size: int) -> bytes:
        if self.header_bytes is not None:
            self.header_bytes += size
            if size < 0 or self.header_bytes > _LONGEST_HEADER:
                raise FormatError(f"the header of a member is damaged, or longer than {_LONGEST_HEADER:,} bytes.")
        self.last = self._stream.read(size)
        self._spend(len(self.last))
        return self.last

    def seek(self, position: int) -> None:
        if position < self.tell():
            raise io.UnsupportedOperation("its members overlap")
        while position > self.tell() and self.read(min(position - self.tell(), _PIECE)):
            pass

    def seekable(self) -> bool:
        return True


def _is_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def _write(contents: Any, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(contents, file, _PIECE)
