"""Which records of some files an image iterator reads, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mxnet.io._settings import Part, require
from relight._engine.formats import RecordFile, files_in, index_of

_DEFAULT_CHUNK_MIB = 64


@dataclass(frozen=True)
class RecordFiles:
    """The arguments that choose records."""

    path_imgrec: str
    path_imgidx: str = ""
    shuffle: bool = False
    seed: int = 0
    shuffle_chunk_size: int = 0
    shuffle_chunk_seed: int = 0


class _Stretch(NamedTuple):
    """The records that begin between two positions in a file."""

    file: RecordFile
    start: int
    stop: int


class RecordOrder:
    """With an index, all records are shuffled. Without, chunks of the files are, and the records in each."""

    def __init__(self, settings: RecordFiles, part: Part) -> None:
        self._settings, self._offsets = settings, None
        self._files = [RecordFile(path) for path in files_in(settings.path_imgrec)]
        if settings.path_imgidx:
            require(len(self._files) == 1, "path_imgidx is the index of one file, but path_imgrec names several.")
            entries = index_of(self._files[0], settings.path_imgidx)
            offsets = np.sort(np.fromiter((offset for _, offset in entries), np.int64))
            self._offsets = offsets[part.rounded_up(len(offsets))]
        self._share = part.rounded_up(sum(file.size for file in self._files), multiple=4)

    def in_epoch(self, epoch: int) -> Iterator[tuple[RecordFile, int]]:
        """Yield the file and the offset of each record."""
        settings = self._settings
        rng = np.random.default_rng([settings.seed % 2**64, settings.shuffle_chunk_seed % 2**64, epoch])
        if self._offsets is not None:
            offsets = rng.permutation(self._offsets) if settings.shuffle else self._offsets
            yield from ((self._files[0], int(offset)) for offset in offsets)
        elif settings.shuffle:
            chunks = list(self._stretches(max(settings.shuffle_chunk_size, 0) << 20 or _DEFAULT_CHUNK_MIB << 20))
            for file, start, stop in (chunks[position] for position in rng.permutation(len(chunks))):
                offsets = rng.permutation(np.fromiter(file.offsets(start, stop), np.int64))
                yield from ((file, int(offset)) for offset in offsets)
        else:
            for file, start, stop in self._stretches(2**62):
                yield from ((file, offset) for offset in file.offsets(start, stop))

    def _stretches(self, longest: int) -> Iterator[_Stretch]:
        before = 0
        for file in self._files:
            start, stop = max(self._share.start - before, 0), min(self._share.stop - before, file.size)
            yield from (_Stretch(file, first, min(first + longest, stop)) for first in range(start, stop, longest))
            before += file.size
