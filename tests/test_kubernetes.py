"""The Kubernetes config and the manual's CronJob, against their schemas. No cluster is asked."""

import json
import re
from importlib.resources import files
from inspect import signature

import jsonschema
import pytest
from ruamel.yaml import YAML

from bigsvd.execution.cluster.launch import cluster_arguments
from bigsvd.workflow.spec.settings import load_config
from tests.known import ROOT


def strict(schema):
    """Refuse unknown fields, as the API server does when it is asked to be strict."""
    if isinstance(schema, list):
        return [strict(x) for x in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return (closed if "properties" in schema else {}) | {k: strict(x) for k, x in schema.items()}


@pytest.fixture(scope="module")
def cluster_schema():
    pytest.importorskip("dask_kubernetes")
    import yaml  # its C parser, for 400 kB

    chart = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
    definition = yaml.load((chart / "crds/daskcluster.yaml").read_text(), yaml.CSafeLoader)
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return jsonschema.Draft4Validator(strict(schema["properties"]["spec"]))


def dask_cluster(text, folder):
    """Return the ``spec`` that ``KubeCluster`` would submit for this config, less its nulls."""
    from dask_kubernetes import operator

    (folder / "config.yaml").write_text(text)
    config = load_config(folder / "config.yaml")
    arguments = cluster_arguments(operator.KubeCluster, config)
    assert config.cluster == f"{operator.__name__}.KubeCluster"
    assert arguments.keys() <= signature(operator.KubeCluster).parameters.keys()
    del arguments["namespace"]
    spec = json.dumps(operator.make_cluster_spec(**arguments, n_workers=config.workers)["spec"])
    return json.loads(spec, object_hook=lambda x: {k: x[k] for k in x if x[k] is not None})


@pytest.mark.parametrize("typo", [('"4", --memory', "4, --memory"), ("secretKeyRef", "secretRef")])
def test_the_config_fits_the_operator_s_schema_and_a_typo_does_not(cluster_schema, typo, tmp_path):
    text = (ROOT / "configs/kubernetes.yaml").read_text()
    cluster_schema.validate(dask_cluster(text, tmp_path))
    with pytest.raises(jsonschema.ValidationError):
        cluster_schema.validate(dask_cluster(text.replace(*typo), tmp_path))


@pytest.mark.parametrize("typo", [("backoffLimit", "backOffLimit"), ("[2, 3]", '["2", 3]')])
def test_the_cron_job_fits_the_schema_of_kubernetes_and_a_typo_does_not(typo):
    kubernetes = pytest.importorskip("kubernetes_validate.utils")
    (text,) = re.findall(
        r"(?s)(apiVersion: batch.*?)```", (ROOT / "docs/scheduling.md").read_text()
    )
    kubernetes.validate(YAML(typ="safe").load(text), "1.31", strict=True)
    with pytest.raises(kubernetes.ValidationError):
        kubernetes.validate(YAML(typ="safe").load(text.replace(*typo)), "1.31", strict=True)
