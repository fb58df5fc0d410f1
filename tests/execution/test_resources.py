"""The limits of a batch system or a control group, whichever way they are stated."""

from functools import partial

import pytest
from distributed import Client

from bigsvd.execution import resources
from bigsvd.execution.context import budget_for, connected
from bigsvd.options.cluster import ComputeConfig

LIMIT = 2000 * 2**20
GROUPS = {
    "cgroup v2": ("0::/job/step\n", "job/memory.max", "job/step/memory.max", "max"),
    "cgroup v1": (
        "4:memory:/job/step\n1:cpu:/\n",
        "memory/job/memory.limit_in_bytes",
        "memory/job/step/memory.limit_in_bytes",
        str(2**63 - 4096),
    ),
}
VARIABLES = {
    "--mem": {"SLURM_MEM_PER_NODE": "2000"},
    "--mem-per-cpu": {"SLURM_MEM_PER_CPU": "500", "SLURM_CPUS_ON_NODE": "4"},
}


@pytest.fixture
def limited(request, tmp_path, monkeypatch):
    for name, value in VARIABLES.get(request.param, {}).items():
        monkeypatch.setenv(name, value)
    if request.param in GROUPS:
        membership, parent, own, unlimited = GROUPS[request.param]
        (tmp_path / own).parent.mkdir(parents=True)
        for name, text in {"membership": membership, parent: LIMIT, own: unlimited}.items():
            (tmp_path / name).write_text(str(text))
        files = {"membership": tmp_path / "membership", "root": tmp_path}
        monkeypatch.setattr(
            resources, "cgroup_settings", partial(resources.cgroup_settings, **files)
        )
    resources.memory_limit.cache_clear()
    yield
    resources.memory_limit.cache_clear()


@pytest.mark.parametrize("limited", [*GROUPS, *VARIABLES], indirect=True)
def test_the_default_budget_is_half_of_the_limit(limited):
    assert budget_for().memory == LIMIT // 2


@pytest.mark.parametrize("limited", ["--mem"], indirect=True)
def test_local_workers_share_the_limit(limited):
    with connected(ComputeConfig(cluster="local", workers=3)):
        workers = Client.current().scheduler_info()["workers"].values()
        assert [x["memory_limit"] for x in workers] == [LIMIT // 3] * 3
        assert 0 < 3 * budget_for().memory < LIMIT
