import os
import sys
from pathlib import Path

import psutil
import pytest
from distributed import Client
from pydantic import TypeAdapter
from ruamel.yaml import YAML

import bigsvd
from bigsvd.decompose.fitting import plan_fit
from bigsvd.errors import ClusterError, ParameterError
from bigsvd.execution.cluster.launch import cluster_arguments
from bigsvd.execution.context import budget_for, connected, supposed_budget, using
from bigsvd.options.cluster import ComputeConfig
from bigsvd.options.fitting import FitOptions
from tests.known import ROOT
from tests.servers import free_ports


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda x: x.stem)
def test_each_shipped_config_is_valid(path):
    settings = YAML(typ="safe").load(path)
    config = TypeAdapter(ComputeConfig).validate_python(settings)
    assert set(settings) <= set(vars(config))
    assert config.distributed == (path.stem != "laptop")


@pytest.mark.parametrize(
    ("settings", "parameter"),
    [
        ({"cluster": "local", "scheduler": "tcp://127.0.0.1:1"}, "scheduler"),
        ({"cluster": "slurm"}, "cluster"),
        ({"cluster": "nowhere.Cluster"}, "cluster"),
        ({"cluster": "pathlib.Path"}, "cluster"),
        ({"arguments": {"cores": 2}}, "arguments"),
        ({"min_workers": 2}, "min_workers"),
        ({"cluster": "local", "workers": 2, "min_workers": 3}, "min_workers"),
        ({"scheduler": "tcp://127.0.0.1:1", "tls_cert": Path(__file__)}, "tls_cert"),
        ({"scheduler": "tls://127.0.0.1:1", "tls_cert": Path("absent.pem")}, "tls_cert"),
    ],
)
def test_a_bad_config_names_its_key(settings, parameter):
    with pytest.raises(ParameterError, match=parameter) as caught:
        connected(ComputeConfig(**settings)).__enter__()
    assert caught.value.parameter == parameter


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    with pytest.raises(ParameterError, match=r'pip install "\.\[slurm\]"'):
        connected(ComputeConfig(cluster="dask_jobqueue.SLURMCluster")).__enter__()


@pytest.mark.parametrize(("workers", "threads"), [(None, 4), (3, 3), (32, 4)])
def test_the_default_is_threads_and_at_most_one_for_each_core(workers, threads, monkeypatch):
    monkeypatch.setattr("bigsvd.execution.budget.core_count", lambda: 4)
    with connected(ComputeConfig(memory="1GB", workers=workers)):
        budget = budget_for()
    assert (budget.memory, budget.threads, budget.processes) == (10**9, threads, 0)


def test_a_billion_rows_are_planned_for_a_cluster_that_is_not_running():
    config = ComputeConfig(
        cluster="dask_jobqueue.SLURMCluster", workers=200, memory="8GB", arguments={"cores": 4}
    )
    with using(config.run_options):
        budget = supposed_budget(config)
    plan = plan_fit(bigsvd.generate(10**9, 1000), FitOptions(rank=20), center=True, budget=budget)
    assert (budget.processes, plan.schedule.threads) == (200, 4)
    assert plan.schedule.memory <= 8e9


def test_a_job_that_the_batch_system_refuses_fails_at_once(tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho invalid partition >&2; exit 1\n")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    scheduler = {"host": "127.0.0.1"}
    arguments = {"cores": 1, "memory": "1GB", "scheduler_options": scheduler}
    config = ComputeConfig(cluster="dask_jobqueue.SLURMCluster", workers=2, arguments=arguments)
    with pytest.raises(ClusterError, match=r"cannot start.*invalid partition"):
        connected(config).__enter__()


def test_a_local_cluster_listens_on_loopback_only_and_is_gone_afterwards():
    this = psutil.Process()
    with connected(ComputeConfig(cluster="local", workers=1, memory="500MB")):
        budget = budget_for()
        worker = psutil.Process(*Client.current().run(os.getpid).values())
        sockets = [x for p in (this, worker) for x in p.net_connections() if x.status == "LISTEN"]
    assert (budget.memory, budget.processes) == (500e6, 1)
    assert {x.laddr.ip for x in sockets} == {"127.0.0.1"}
    assert not worker.is_running()
    with pytest.raises(ValueError, match="No clients"):
        Client.current()


def test_another_class_s_dashboard_is_on_loopback_unless_the_config_moves_it():
    class Batch:
        def __init__(self, scheduler_options): ...

    def options(**given):
        config = ComputeConfig(cluster="x.Batch", arguments={"scheduler_options": given})
        return cluster_arguments(Batch, config)["scheduler_options"]

    assert options(port=1) == {"port": 1, "dashboard_address": "127.0.0.1:0"}
    assert options(dashboard_address="127.0.0.2:1") == {"dashboard_address": "127.0.0.2:1"}


def test_an_absent_scheduler_is_named():
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(ClusterError, match=f"cannot connect to the scheduler at {address}"):
        connected(ComputeConfig(scheduler=address, wait=0.2)).__enter__()


def test_the_wait_for_workers_has_a_limit(local_cluster):
    config = ComputeConfig(scheduler=local_cluster.scheduler_address, workers=3, wait=1)
    with pytest.raises(ClusterError, match=r"of 3 workers came up within wait=1 s"):
        connected(config).__enter__()


def test_paths_that_workers_share_pass_and_are_left_as_they_were(local_cluster, tmp_path):
    config = ComputeConfig(scheduler=local_cluster.scheduler_address, workers=2)
    with connected(config, [(f"{tmp_path}/*.zarr", None)], [(f"{tmp_path}/new/output", None)]):
        assert budget_for().processes == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not psutil.LINUX, reason="needs /proc")
@pytest.mark.parametrize(("use", "action"), [("reads", "read"), ("writes", "write to")])
def test_a_path_that_only_this_process_has_is_refused(local_cluster, tmp_path, use, action):
    config = ComputeConfig(scheduler=local_cluster.scheduler_address, workers=2)
    (tmp_path / "data").mkdir()
    descriptor = os.open(tmp_path, os.O_RDONLY)
    private = f"/proc/self/fd/{descriptor}/data"
    try:
        with pytest.raises(ClusterError, match=f"cannot {action} {private} .*mount it"):
            connected(config, **{use: [(private, None)]}).__enter__()
    finally:
        os.close(descriptor)
