"""Takes the random rows on which wild cells are judged and row models are compared."""

import numpy as np

from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sampling import sample_rows

SAMPLE_CELLS = (600_000, 4_000_000)  # The fewest and the most.
SAMPLE_RATINGS = 2_000_000
FEWEST_ROWS = 16
BYTES_PER_SAMPLE_CELL = 80
"""This covers the sample, its folds, and the positions of its cells while they are being hidden."""


def take_sample(
    source: Source, seed: int, budget: Budget, most_cells: int = SAMPLE_CELLS[1]
) -> tuple[Block, Array]:
    """Return as many random rows as trials need and the budget allows, and their positions."""
    m, n = source.shape
    per_row = n if source.layout.nnz is None else max(source.layout.nnz / m, 1)
    wanted = n * max(50 * n, m // 30)
    cells = (
        SAMPLE_RATINGS
        if source.layout.sparse
        else np.clip(wanted, SAMPLE_CELLS[0], min(most_cells, SAMPLE_CELLS[1]))
    )
    # Shrink by halves, so that similar budgets give the same sample, and so the same answer.
    while cells > max(budget.memory // 2 // BYTES_PER_SAMPLE_CELL, 1):
        cells //= 2
    count = max(int(cells / per_row), FEWEST_ROWS)
    count = m if count > m * 0.8 else count
    cost = Cost(shared=int(count * per_row * 24), copies=1)
    return sample_rows(source, plan_sweep(source, cost, budget, "sampling"), count, seed, spread=50)
