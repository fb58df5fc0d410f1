"""Where results are kept: generations, locks, publishing and retention."""
