"""The statistics of a matrix's columns, standardising by them, and the rules for gaps."""
