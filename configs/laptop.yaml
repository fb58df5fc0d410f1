# Threads on this machine. There is nothing to start, and nothing listens.
memory: 2GB
# workers: 4            # threads; by default, one for each core
# scratch: /mnt/fast    # for temporary copies; by default, the system's temporary folder
