"""Plans are arithmetic, so they are tested without data."""

from functools import partial

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import bigsvd
from bigsvd.blocks import buffers
from bigsvd.blocks.source import Layout, Source, regular_edges
from bigsvd.decompose.fitting import plan_fit
from bigsvd.errors import BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.resources import cgroup_settings, format_bytes, parse_memory
from bigsvd.options.fitting import FitOptions


class Unreadable(Source):
    def __init__(self, m, n, chunk):
        self.layout = Layout((m, n), np.dtype("f4"), chunk and regular_edges(m, chunk))

    def read(self, rows, columns):
        raise AssertionError("planning read data")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    m=st.integers(1, 20_000),
    n=st.integers(1, 10**6),
    chunk=st.none() | st.integers(10, 10**5),
    memory=st.integers(1, 10**10),
    threads=st.integers(1, 8),
    cost=st.builds(
        Cost, *[st.integers(0, 10**7)] * 2, st.integers(0, 1000), st.sampled_from([None, 500])
    ),
)
def test_a_plan_fits_and_keeps_chunks_whole_or_its_refusal_names_enough(
    m, n, chunk, memory, threads, cost
):
    source = Unreadable(m, n, chunk)
    try:
        schedule = plan_sweep(source, cost, Budget(memory, threads))
    except BudgetError as refusal:
        needed = refusal.needed
        with pytest.raises(BudgetError):
            plan_sweep(source, cost, Budget(int(needed * 0.98) - 2, threads))
        memory = parse_memory(format_bytes(needed))
        schedule = plan_sweep(source, cost, Budget(memory, threads))
    edges, tallest = schedule.edges, np.diff(schedule.edges).max()
    assert (edges[0], edges[-1]) == (0, m)
    assert not chunk or not (edges[:-1] % chunk).any()
    assert (
        cost.shared + schedule.threads * (cost.task + 4 * n * tallest) <= schedule.memory <= memory
    )


def test_a_chunk_too_large_for_the_budget_is_refused_with_the_remedy():
    with pytest.raises(BudgetError, match=r"memory=\S+ or more.*smaller chunks"):
        plan_sweep(Unreadable(10**6, 500, 10**6), Cost(), Budget(10**9, 2))


def test_limits_come_from_the_control_group_and_its_ancestors(tmp_path):
    (tmp_path / "membership").write_text("0::/jobs/17\n")
    (tmp_path / "jobs" / "17").mkdir(parents=True)
    (tmp_path / "jobs" / "17" / "memory.max").write_text("max\n")
    (tmp_path / "jobs" / "memory.max").write_text("4000000\n")
    assert cgroup_settings("memory.max", membership=tmp_path / "membership", root=tmp_path) == [
        [4_000_000]
    ]


def test_a_buffer_is_lent_again_only_when_its_last_view_is_gone():
    with buffers.reusing():
        first = buffers.empty((1000, 1000), "f4")
        address, view = first.ctypes.data, first[10:].T
        del first
        second = buffers.empty((1000, 1000), "f4")
        assert not np.shares_memory(second, view)
        del view
        assert buffers.empty((990, 1000), "f4").ctypes.data == address


@pytest.mark.parametrize("seed", range(15))
def test_the_budget_that_a_refusal_names_is_enough(seed):
    random = np.random.default_rng(seed)
    shape = (10 ** random.uniform(2, 5.7, 2)).astype(int).tolist()
    chunks = [int(size ** random.choice([0.3, 0.7, 1])) for size in shape]
    x = bigsvd.read(zarr.create_array({}, shape=shape, chunks=chunks, dtype="f4"))
    plan = partial(plan_fit, x, FitOptions(rank=10), True)
    with pytest.raises(BudgetError) as refusal:
        plan(Budget(1000, 2))
    assert plan(Budget(refusal.value.needed, 2)).memory <= refusal.value.needed
