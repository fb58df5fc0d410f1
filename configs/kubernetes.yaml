# Pods made by the Dask operator for the run. Needs: pip install ".[kubernetes]"
# Pods share no disk, so the output and scratch belong on an object store, as do most inputs.
cluster: dask_kubernetes.operator.KubeCluster
workers: 8
min_workers: 2
wait: 600
scratch: s3://YOUR_BUCKET/scratch
arguments:
  name: bigsvd
  namespace: default
  image: registry.example.com/bigsvd:0.3.0    # the same Python and bigsvd as here
  worker_command: [dask, worker, --nthreads, "4", --memory-limit, 16GB]
  env:                                        # unless the pods have a role for the store
    - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: s3, key: id}}}
    - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: s3, key: secret}}}
  resources:
    requests: {cpu: "4", memory: 16G}
    limits: {cpu: "4", memory: 16G}
