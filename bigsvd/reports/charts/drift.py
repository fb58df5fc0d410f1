"""Charts how each night's rows compared with the model from before them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bigsvd.errors import ParameterError
from bigsvd.reports.charts.canvas import BLUE, MUTED, PALETTE, new_chart, styled

History = Sequence[Mapping[str, Any]]
FEW_NIGHTS = 7
_RATIOS = {"variance_ratio": "variance", "residual_ratio": "residual", "t2_ratio": "T²"}


@styled
def drift(history: History) -> Figure:
    """Draw the mean shift and the ratios by day. A night is a ``Drift.summary()`` and its day."""
    try:
        nights = pd.DataFrame(history)
        days = pd.to_datetime(nights["day"])
        nights = nights[["mean_shift", *_RATIOS]].astype(float).set_index(days).sort_index()
    except (KeyError, ValueError) as error:
        message = f"each night of history needs a day and the figures of a drift: {error}"
        raise ParameterError(message, "history") from None
    figure, (above, below) = new_chart(4.2, nrows=2, sharex=True)
    style = {"marker": "o" if len(nights) <= 60 else "", "linewidth": 1.4, "markersize": 3}
    above.plot(nights["mean_shift"], color=BLUE, **style)
    above.set(ylabel="mean shift, in deviations", ylim=(0, None))
    below.axhline(1, color=MUTED, linewidth=0.8)
    for (column, name), color in zip(_RATIOS.items(), PALETTE, strict=False):
        below.plot(nights[column].clip(1e-3), color=color, label=name, **style)
    below.set_yscale("log", base=2 if below.get_ylim()[1] < 16 else 10)
    low, high = below.get_ylim()
    below.set(ylabel="ratio to the model's", ylim=(min(low, 0.45), max(high, 2.2)))
    below.yaxis.set_major_formatter("{x:g}")
    if len(nights) < FEW_NIGHTS:  # or else the ticks would be hours
        below.set_xticks(nights.index, [f"{day:%b %d}" for day in nights.index])
    below.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=3)
    return figure
