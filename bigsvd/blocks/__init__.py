"""Sources of blocks, lazy views of them, and their labels."""
