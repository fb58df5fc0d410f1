"""Draws figures with matplotlib. Only this package imports it, so that workers need not."""

from bigsvd.io.faults import library

library("matplotlib", "plot")
