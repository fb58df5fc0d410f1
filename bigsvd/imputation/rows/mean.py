"""The ``mean`` model: each gap gets the mean of its column's observed cells."""

from __future__ import annotations

from bigsvd.blocks.source import Block
from bigsvd.execution.planner import Cost
from bigsvd.imputation.model import Problem, Sweeps, TrialPlan
from bigsvd.imputation.rows.lowrank import LowRank


class Mean(LowRank):
    """A model with no factors. Standardising has already found all that it knows."""

    has_posterior = True

    @classmethod
    def cost(cls, problem: Problem) -> Cost:
        height, width = problem.swept.shape
        return Cost(shared=64 * (height + width if problem.wide else width), row=32 * width)

    @classmethod
    def plan_trial(cls, problem: Problem, sample: Block) -> TrialPlan:
        return TrialPlan(auto=True, rounds=0)

    @classmethod
    def start(cls, sample: Block, rank: int, simpler: Mean | None) -> Mean:
        return cls.blank(sample.shape[1], 0)

    def refit(self, data: Sweeps) -> Mean:
        return self
