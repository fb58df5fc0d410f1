# One Slurm job for each worker, submitted for the run. Needs: pip install ".[slurm]"
# The scheduler runs where bigsvd does, and listens on the interface named here.
cluster: dask_jobqueue.SLURMCluster
workers: 8
min_workers: 2          # the others join when Slurm starts them
wait: 1800
arguments:
  queue: batch
  cores: 4
  processes: 1
  memory: 16GB
  walltime: "02:00:00"
  interface: ib0        # a network that the nodes share
  security: true        # TLS, with keys made for this run
  shared_temp_directory: .    # where the jobs find those keys
  worker_extra_args: [--dashboard-address, "127.0.0.1:0"]
