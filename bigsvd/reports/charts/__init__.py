"""Each function draws one figure from numbers in hand, so workers need no matplotlib."""

from bigsvd.io.faults import library

library("matplotlib", "plot")
