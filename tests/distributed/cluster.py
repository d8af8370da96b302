"""A real Dask cluster of two workers, which listens on loopback only."""

import contextlib
import logging

from distributed import LocalCluster


@contextlib.contextmanager
def loopback_cluster(processes=False):
    """Workers in this process start at once, and share its compiled kernels."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=processes,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster
