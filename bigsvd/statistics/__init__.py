"""The means and second moments of a matrix's columns."""
