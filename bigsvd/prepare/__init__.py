"""The steps that prepare a matrix for a decomposition, one to a file."""
