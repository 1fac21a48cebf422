"""Jobs of several processes."""

from relight._distributed import collectives, rendezvous, roles, settings, sparsified
from relight._distributed.board import board_of
from relight._distributed.errors import JobError
from relight._distributed.overlap import EarlySums, Terms
