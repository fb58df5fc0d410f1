# Pods made by the Dask operator for the run. Needs: pip install ".[kubernetes]"
# Pods share no disk, so the pipeline's inputs and output belong on an object store.
cluster: dask_kubernetes.operator.KubeCluster
workers: 8
min_workers: 2
wait: 600
arguments:
  name: bigsvd
  namespace: default
  image: registry.example.com/bigsvd:0.2.0    # the same Python and bigsvd as here
  worker_command: [dask, worker, --nthreads, "4", --memory-limit, 16GB]
  resources:
    requests: {cpu: "4", memory: 16G}
    limits: {cpu: "4", memory: 16G}
