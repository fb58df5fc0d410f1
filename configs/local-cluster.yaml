# Worker processes on this machine, started for the run. They listen on loopback only.
cluster: local
workers: 2
memory: 1GB             # for each worker
