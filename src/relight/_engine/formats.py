"""Reading and writing files."""

from relight._formats.data import images, records, tables
from relight._formats.data.delimited import csv_rows
from relight._formats.data.records import Header, RecordFile, index_of
from relight._formats.data.tables import idx_array
from relight._formats.data.text import files_in, first_rows, lines_of, without_rows
from relight._formats.mxnet.arrays import array_from_bytes, array_to_bytes, read_arrays, write_arrays
from relight._formats.mxnet.pickles import Allowed, read_pickle, write_pickle
from relight._formats.mxnet.symbols import graph_from_json, graph_to_json, survey
from relight._formats.saving import files
from relight._formats.saving.drafts import unless_closed
from relight._formats.saving.files import FileError, Path, guess_contents, reading, replacing, saving_together
from relight._formats.singa import snapshots, states
