"""Lists the files that a run reads, and finds which of their rows are new."""
