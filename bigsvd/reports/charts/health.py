"""Charts the state of each sensor on each night."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bigsvd.reports.charts.canvas import INK, LAND, WIDTH, new_chart, styled
from bigsvd.reports.wording import chart_text

NO_FAULT = ("ok", "unjudged", "absent")
_SOUND = LinearSegmentedColormap.from_list("sound", ["#f1f6fb", "#8fb6da"])
_COLORS = {
    "unjudged": "#ffffff",
    "absent": LAND,
    "dead": INK,
    "stuck": "#d62f2f",
    "rescaled": "#e8871e",
    "shifted": "#7b5cd6",
    "swapped": "#1b9e77",
    "erratic": "#a6761d",
    "spiking": "#e85fb0",
}


@styled
def health_map(states: pd.DataFrame, scores: pd.DataFrame) -> Figure:
    """Draw a line of cells for each sensor. Both frames are nights by sensors."""
    nights, n = states.shape
    figure, axes = new_chart(1.1 + n * (0.115 if n > 20 else 0.22), 2 * WIDTH)
    picture, legend = _SOUND(scores.fillna(0).to_numpy().T), [Patch(color=_SOUND(0.4), label="ok")]
    for state, color in _COLORS.items():
        if (cells := (states == state).to_numpy().T).any():
            picture[cells] = to_rgba(color)
            legend.append(Patch(facecolor=color, edgecolor=LAND, label=state))
    axes.imshow(picture, aspect="auto", interpolation="none")
    axes.set_yticks(range(n), map(chart_text, states.columns), size=7 if n > 20 else 9)
    ticks = np.array(MaxNLocator(8, integer=True).tick_values(0, max(nights - 1, 1)), int)
    ticks = nights - 1 - ticks[(ticks >= 0) & (ticks < nights)]  # so that the last night has one
    axes.set_xticks(ticks, [f"{states.index[x]:%b %d}" for x in ticks])
    axes.grid(visible=False)
    figure.legend(handles=legend, loc="outside upper center", ncols=5 if len(legend) > 8 else 8)
    return figure
