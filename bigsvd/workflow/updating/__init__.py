"""What the stages with ``update: true`` do each night: fill, learn, absorb and let go."""
