"""Tests against a real Dask cluster on loopback, whose workers are processes."""

import os
import socket

import numpy as np
import pytest
from distributed import LocalCluster

from hazecast_edge.common.errors import UserError
from hazecast_trainer.tuning import workers
from hazecast_trainer.tuning.search import run_search
from hazecast_trainer.tuning.space import Dimension
from hazecast_trainer.tuning.workers import use_workers

SPACE = {"x": Dimension(-5, 5, 4), "n": Dimension(1, 20, 1, integer=True)}


def start_cluster(worker_count):
    return LocalCluster(
        n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


def test_trials_run_on_the_cluster_and_match_a_local_search(tmp_path):
    data = np.arange(100_000) / 100_000

    def score_and_record_process(settings):
        (tmp_path / str(os.getpid())).touch()
        return (settings["x"] - data.mean()) ** 2 + settings["n"]

    with start_cluster(2) as cluster, use_workers(scheduler=cluster.scheduler_address):
        remote = run_search(score_and_record_process, SPACE, max_trials=16)
    process_ids = {path.name for path in tmp_path.iterdir()}
    local = run_search(score_and_record_process, SPACE, max_trials=16)

    assert process_ids
    assert str(os.getpid()) not in process_ids
    assert [trial[:2] for trial in remote.trials] == [trial[:2] for trial in local.trials]


def test_a_cluster_without_workers_is_reported(monkeypatch):
    monkeypatch.setattr(workers, "CLUSTER_TIMEOUT_SECONDS", 1)
    with (
        start_cluster(0) as cluster,
        pytest.raises(UserError, match="no workers"),
        use_workers(scheduler=cluster.scheduler_address),
    ):
        pass


def test_an_unreachable_scheduler_is_reported(monkeypatch):
    monkeypatch.setattr(workers, "CLUSTER_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UserError, match="No Dask scheduler answers"), use_workers(scheduler=address):
            pass
