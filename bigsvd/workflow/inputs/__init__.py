"""What a run reads: listings of files, and which of their rows are new."""
