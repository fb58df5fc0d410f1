"""BLAS gets its threads back, whatever the order in which its users finish."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

from threadpoolctl import threadpool_info, threadpool_limits

from bigsvd.execution.job import blas_threads


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_limits_restore_the_users_setting():
    second_began, first_ended = Event(), Event()

    def second():
        with blas_threads(1):
            second_began.set()
            first_ended.wait(30)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = counts()
        with blas_threads(1):
            assert 1 in counts()
            running = pool.submit(second)
            assert second_began.wait(30)
        first_ended.set()
        running.result()
        assert counts() == before
