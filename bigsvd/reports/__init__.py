"""Plots and the HTML page. They need the ``plot`` extra."""

from bigsvd.io.faults import library

library("matplotlib", "plot")
library("jinja2", "plot")
