"""The scheduler and the servers that MXNet's launchers start beside the workers."""

import os
import sys

from mxnet.kvstore.base import KVStoreBase
from relight._engine import ArgumentError, MXNetError

__all__ = ["KVStoreServer"]


class KVStoreServer:
    """Plays the role that `DMLC_ROLE` names. `import mxnet` does so by itself, so programs seldom make one."""

    def __init__(self, kvstore: KVStoreBase | None) -> None:
        self.kvstore = kvstore

    def run(self) -> None:
        """Host the workers' rendezvous as the scheduler, or wait as a server, until the job has ended."""
        from relight._engine.distributed import roles

        match role := os.environ.get("DMLC_ROLE"):
            case "scheduler":
                roles.schedule()
            case "server":
                roles.serve()
            case _:
                raise ArgumentError(f"DMLC_ROLE must be 'scheduler' or 'server', unless it is 'worker', not {role!r}.")


def _init_kvstore_server_module() -> None:
    """In a process that is no worker, play its role and exit."""
    if (role := os.environ.get("DMLC_ROLE") or "worker") != "worker":
        try:
            KVStoreServer(None).run()
        except MXNetError as error:
            sys.exit(f"{role}: {error}")
        sys.exit()
