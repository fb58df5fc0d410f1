"""Hides some lines of a sample of users, and scores lists by how high they put those lines."""

from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.arithmetic import entries, from_entries, stored_values, strips, times_block
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sampling import sample_rows
from bigsvd.recommendation.feedback import Feedback
from bigsvd.recommendation.lists import Scorer, best_unseen

HIDDEN_SHARE = 0.2
REPORTED_DEPTH, CHOOSING_DEPTH = 10, 30
"""NDCG is reported on short lists. Settings are chosen on longer ones, which vary less."""
FEWEST_USERS = 20
"""With fewer users who have a hidden line that they liked, nothing is measured or chosen."""
SAMPLE_CELLS, SAMPLE_LINES, SAMPLE_USERS = 20_000_000, 500_000, (500, 5000)
STRIP_CELLS = 2_000_000


def hide_lines(lines: Source, zeros_are_lines: bool, budget: Budget, seed: int) -> "HiddenLines":
    """Sample some users, user_of_line what their values mean, and hide some of their lines."""
    sample, users = sample_users(lines, budget, seed)
    feedback = Feedback.of(stored_values(sample)[:, 0], zeros_are_lines)
    return HiddenLines.of(sample, users, feedback, seed)


def sample_users(lines: Source, budget: Budget, seed: int) -> tuple[Block, Array]:
    """Return the lines of some users from all over the table, and those users' positions."""
    m, n = lines.shape
    count = np.clip(SAMPLE_CELLS // n, *SAMPLE_USERS)
    count = max(min(count, SAMPLE_LINES * m // (lines.layout.nnz or 1)), FEWEST_USERS)
    schedule = plan_sweep(lines, Cost(copies=1), budget, "sampling the users")
    return sample_rows(lines, schedule, int(count), seed, spread=100)


def working_bytes(lines: Source) -> tuple[int, int]:
    """Return the memory that a sample of these users holds, and what scoring its lists adds."""
    m, n = lines.shape
    sampled = min(lines.layout.nnz or 0, SAMPLE_LINES)
    return 20 * sampled, 40 * sampled + 24 * n * min(m, _strip_rows(n))


@dataclass(frozen=True)
class Quality:
    """How good the lists are on hidden lines. The figures are None if there were too few."""

    ndcg: float | None = None
    """NDCG at 10, as the mean over users: 1 if lists begin with all that users went on to like."""
    popularity_ndcg: float | None = None
    """NDCG at 10 for listing the most popular items to everyone."""
    hidden_lines: int = 0
    """The number of hidden lines that their users liked."""

    def __str__(self) -> str:
        if self.ndcg is None:
            return "too few lines to hide any and measure NDCG"
        return (
            f"NDCG at {REPORTED_DEPTH} on {self.hidden_lines:,} hidden lines: {self.ndcg:.3f} "
            f"(popularity: {self.popularity_ndcg:.3f})"
        )


@dataclass(frozen=True, eq=False)
class HiddenLines:
    """A share of the lines of some users, and what is left of those users' rows."""

    rows: Array
    columns: Array
    """The position of each hidden line in the whole matrix."""
    visible: Block
    """The other lines of the u users who liked a hidden one, shape (u, n)."""
    liked: Array
    """The hidden lines that were liked, as sorted positions in the flattened ``visible``."""
    feedback: Feedback

    @classmethod
    def of(cls, sample: Block, users: Array, feedback: Feedback, seed: int) -> "HiddenLines":
        """Hide lines of ``sample``, whose rows are ``users``. It hides none if too few would be."""
        rows, columns, values = entries(sample)
        # The stream is not the seed's own, with which the user may have split the same lines.
        hidden = np.random.default_rng([seed, 1]).random(len(rows)) < HIDDEN_SHARE
        liked = hidden & feedback.liked(values)
        if len(np.unique(rows[liked])) < FEWEST_USERS:
            hidden[:] = liked[:] = False
        tested, user_of_line = np.unique(rows[liked], return_inverse=True)
        visible = from_entries(sample, rows[~hidden], columns[~hidden], values[~hidden])[tested]
        cells = np.sort(user_of_line * sample.shape[1] + columns[liked])
        return cls(users[rows[hidden]], columns[hidden], visible, cells, feedback)

    def ndcg(self, scorer: Scorer, depth: int = CHOOSING_DEPTH) -> Array:
        """Return each user's NDCG for lists of ``depth`` items, shape (u,)."""
        users, n = self.visible.shape
        depth, parts = min(depth, n), strips(self.visible, _strip_rows(n))
        lists = np.concatenate([best_unseen(scorer(x), x, depth)[0] for _, x in parts])
        cells = np.arange(users)[:, None] * n + lists
        hits = self.liked.take(np.searchsorted(self.liked, cells), mode="clip") == cells
        gains = 1 / np.log2(np.arange(depth) + 2)
        ideal = gains.cumsum()[np.bincount(self.liked // n).clip(max=depth) - 1]
        return np.asarray(hits @ gains / ideal)

    def quality(self, scorer: Scorer, popularity: Array) -> Quality:
        """Score the lists of ``scorer``, and those by each item's ``popularity``, shape (n,)."""
        if not len(self.liked):
            return Quality()
        scorers = scorer, lambda x: np.tile(-popularity, (x.shape[0], 1))
        own, popular = (float(self.ndcg(x, REPORTED_DEPTH).mean()) for x in scorers)
        return Quality(own, popular, len(self.liked))


def _strip_rows(n: int) -> int:
    """Return how many users to score at once. Too few would not repay reading the factors."""
    return max(STRIP_CELLS // n, 48)


def gain_in_errors(new: Array, old: Array) -> float:
    """Return by how many standard errors the users' ``new`` scores exceed their ``old`` ones."""
    gains = new - old
    return float(gains.mean() * np.sqrt(len(gains)) / max(gains.std(), 1e-12))


def column_sums(block: Block, start: int) -> Array:
    """Return a block's share of each item's popularity, shape (n,)."""
    return times_block(np.ones((block.shape[0], 1)), block).ravel()
