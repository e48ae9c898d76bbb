"""Selects joblib's backend for trials: local threads or a Dask cluster."""

import importlib.metadata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from joblib import parallel_config
from threadpoolctl import threadpool_limits

from hazecast_edge import __version__
from hazecast_edge.common.errors import UserError

CLUSTER_TIMEOUT_SECONDS = 10  # for the scheduler, and again for its first worker


@contextmanager
def use_workers(jobs: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Run the block's trials in `jobs` threads (default: one per core), or on the `scheduler`'s workers."""
    backend = _use_cluster(scheduler) if scheduler else parallel_config("threading", n_jobs=jobs or -1)
    with threadpool_limits(1), backend:
        yield


@contextmanager
def _use_cluster(address: str) -> Iterator[None]:
    distributed: Any = importlib.import_module("distributed")
    try:
        client = distributed.Client(address, timeout=CLUSTER_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise UserError(
            f"No Dask scheduler answers at {address} ({error}). "
            "Start one with `dask scheduler`, and give its address as tcp://host:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise UserError(
                f"The scheduler has no workers. Start some with `dask worker {address}`."
            ) from None
        # joblib would block indefinitely on a worker that cannot unpickle a trial.
        versions = client.run(importlib.metadata.version, "hazecast", on_error="return")
        if incompatible := [worker for worker, version in versions.items() if version != __version__]:
            raise UserError(
                f"The worker {incompatible[0]} does not have Hazecast {__version__}. "
                "Install that version there, with the `cluster` extra."
            )
        with parallel_config("dask", n_jobs=-1):
            yield
