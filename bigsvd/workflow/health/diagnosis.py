"""Judges one night's sensors against a baseline, and names what is wrong with each."""

from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.workflow.health.baseline import Baseline, Comparison, log_swing, longest_runs
from bigsvd.workflow.health.predictor import median

FEWEST_ROWS = 6
"""Fewer readings than this cannot show a sensor to be stuck or swapped."""
GROUP = 3
"""This many sensors that are stuck, or rescaled tenfold, point to a common cause."""
STEPS = 2.5
"""A sensor with coarse steps is stuck only if it should have moved by this many."""
ROUNDS = 8
CANDIDATES = 12
"""This many of the likeliest pairs are tried for a swap, and one more for each odd sensor."""
SWAP_LIKELY, SWAP_CLEAR = 1.6, 4.0
"""How far an exchange must lower the misfit of two sensors: for a warning, and to be grave."""
PLAIN = 1.5
"""A sensor with a higher score is plainly at fault."""
SPIKE = 15
"""A single reading is a fault if it is this many ranges beyond the sensor's range."""


@dataclass(frozen=True)
class Finding:
    """One sensor's fault. A ``grave`` one would harm the model, or is surely the feed's."""

    column: int
    kind: str
    value: float
    """By kind: the reading, the factor, the shift, the distance, or the other swapped column."""
    grave: bool = False
    plain: bool = False
    """Whether the evidence is too strong to be a passing oddity."""


def diagnose(baseline: Baseline, cells: Array, extremes: Array) -> tuple[list[Finding], Array]:
    """Return the faults in a sample of a night's rows, shape (m, n), and the sensors' scores.

    ``extremes``, shape (2, n), has each sensor's least and greatest reading in the whole night.
    """
    counts = (~np.isnan(cells)).sum(axis=0)
    runs, values = longest_runs(cells)
    needed = np.maximum(counts * np.clip(2 * baseline.usual_run, 0.5, 1), FEWEST_ROWS)
    stuck = baseline.known & (runs >= needed) & ~baseline.rests_at(values)
    comparison, scores = _compared(baseline, cells, stuck)
    scores[counts < np.minimum(baseline.rows / 2, FEWEST_ROWS)] = np.nan
    constant = runs >= np.maximum(0.9 * counts, FEWEST_ROWS)
    stuck |= constant & (scores > 1)
    stuck &= (scores > 1) | (_expected_away(comparison, values) > STEPS * baseline.step_at(values))
    kinds, amounts = _best_repairs(baseline, comparison)
    is_weather = baseline.idles & (kinds == "rescaled") & (np.abs(np.log10(amounts)) < 2)
    kinds, amounts = (
        np.where((scores > 1) & ~is_weather, kinds, ""),
        np.where(stuck, values, amounts),
    )
    kinds = np.where(stuck, "stuck", kinds).astype(object)
    grave = _grave(baseline, cells, scores, np.where(kinds == "rescaled", amounts, 1))
    grave |= _in_group(stuck & constant)
    for i, j, clear in _swaps(baseline, comparison, scores, counts >= FEWEST_ROWS):
        kinds[[i, j]], amounts[[i, j]] = "swapped", (j, i)
        grave[[i, j]] = clear or grave[[i, j]].any()
    spikes = _spikes(baseline, extremes)
    wild, unnamed = ~np.isnan(spikes), (kinds == "") | (kinds == "erratic")
    kinds[wild & unnamed], amounts[wild & unnamed] = "spiking", spikes[wild & unnamed]
    grave |= wild & ~(baseline.idles & (spikes > 0))
    faulty = np.flatnonzero(kinds != "")
    grave |= len(faulty) >= max(np.count_nonzero(counts) / 2, GROUP)
    plain = grave | wild | (scores > PLAIN) | (stuck & constant)
    return [
        Finding(int(j), kinds[j], float(amounts[j]), bool(grave[j]), bool(plain[j])) for j in faulty
    ], scores


def _expected_away(comparison: Comparison, values: Array) -> Array:
    """Return how far each sensor should have strayed from its one of ``values``, as it read it."""
    ends = (comparison.scaling.invert(comparison.mean + x * comparison.deviation) for x in (-1, 1))
    away = np.maximum(*(np.abs(x - values) for x in ends))
    return median(np.where(comparison.cells == values, away, np.nan))


def _compared(baseline: Baseline, cells: Array, stuck: Array) -> tuple[Comparison, Array]:
    """Compare each sensor with what the sound ones predict, and return that with its score.

    A faulty sensor makes its neighbours look wrong, so the worst are set aside in turn. Sensors
    that fail together vouch for each other, so all that left their range start as suspects.
    """
    level, (lowest, highest) = median(cells), baseline.levels
    shrunk = log_swing(cells) < baseline.swing[0] - np.log(10)
    suspects = stuck | (level < lowest) | (level > highest) | shrunk
    cleared = np.zeros_like(suspects)
    for _ in range(ROUNDS):
        comparison = baseline.compare(cells, suspects)
        scores = baseline.scores(comparison)
        if (worst := np.nanmax(np.where(suspects, 0, scores), initial=0)) > 1:
            suspects = suspects | (scores >= max(0.7 * worst, 1))
        elif (sound := suspects & ~stuck & ~cleared & (scores <= 1)).any():
            suspects, cleared = suspects & ~sound, cleared | sound
        else:
            break
    return comparison, scores


def _swaps(
    baseline: Baseline, comparison: Comparison, scores: Array, able: Array
) -> list[tuple[int, int, bool]]:
    """Return the pairs of ``able`` sensors that fit only in each other's place, and if clearly."""
    cells = comparison.cells
    # crossed[i, j] is the misfit of the readings of sensor i, taken for those of sensor j.
    crossed = np.stack([_misfit(comparison.residuals(x[:, None])) for x in cells.T])
    gains = crossed.diagonal() - crossed
    gains = np.nan_to_num(np.triu(gains + gains.T, 1)) * np.outer(able, able)
    found = []
    for best in np.argsort(-gains, axis=None)[: CANDIDATES + np.count_nonzero(scores > 1)]:
        i, j = divmod(int(best), len(gains))
        if gains[i, j] <= 0:
            break
        # Each of the two has spoilt the other's prediction, so both are left out of it.
        pair, suspects, exchanged = [i, j], scores > 1, cells.copy()
        suspects[pair], exchanged[:, pair] = True, cells[:, [j, i]]
        alone = baseline.compare(cells, suspects)
        before, after = (alone.residuals(x)[:, pair] for x in (cells, exchanged))
        gain = _misfit(before) - _misfit(after)
        # Scattered readings have few steps between them, and those may fit by chance.
        rows = 1 + (~np.isnan(np.diff(before + after, axis=0))).sum(axis=0).min()
        # One that was off its prediction anyway may happen to fit the other's place a bit better.
        fits = (median(np.abs(after)) < 2 * baseline.error_limit[pair]).all()
        if fits and gain.min() > -0.7 and rows >= FEWEST_ROWS:
            weight = min(rows / 24, 1) ** 0.5 / baseline.caution[pair].max()
            evidence = (gain.sum() + min(gain.min(), 0)) * weight
            is_clear = evidence + gain.min().clip(0, 1) > SWAP_CLEAR  # sooner if both gain
            found.append((float(evidence), i, j, bool(is_clear)))
    pairs: list[tuple[int, int, bool]] = []
    for evidence, i, j, clear in sorted(found, reverse=True):
        if evidence > SWAP_LIKELY and not any({i, j} & {a, b} for a, b, _ in pairs):
            pairs.append((i, j, clear))
    return pairs


def _misfit(residuals: Array) -> Array:
    """Return the logarithm of the residuals' size, plus twice that of their steps, by column.

    Weather moves a sensor off its prediction for hours at a time, and hardly shows in the steps.
    """
    steps = np.diff(residuals, axis=0)
    return np.asarray(np.log(_mean_size(residuals) + 0.1) + 2 * np.log(_mean_size(steps) + 0.1))


def _mean_size(values: Array) -> Array:
    counts = (~np.isnan(values)).sum(axis=0)
    return np.asarray(np.nansum(np.abs(values), axis=0) / np.where(counts > 0, counts, np.nan))


def _best_repairs(baseline: Baseline, comparison: Comparison) -> tuple[Array, Array]:
    """Return for each sensor the kind of fault that best explains it, and its factor or shift."""
    cells, predicted = comparison.cells, comparison.predicted
    factor = np.exp(comparison.figures().size)
    factor *= np.where(median(cells * predicted) < 0, -1, 1)
    shift = median(cells - predicted)
    low, usual, high = baseline.swing
    errors, costs = [], []
    for repaired in (cells / factor, cells - shift):
        errors.append(_mean_size(comparison.residuals(repaired)))
        # Where the prediction is vague, the repair that restores the usual swing is the true one.
        oddness = (log_swing(repaired) - usual) / np.maximum(high - low, 0.7)
        costs.append(np.log(errors[-1] + 0.1) + np.nan_to_num(oddness) ** 2 / 2)
    rescaled = costs[0] < costs[1]
    mended = np.where(rescaled, *errors) < baseline.error_limit
    kinds = np.where(mended, np.where(rescaled, "rescaled", "shifted"), "erratic")
    distance = median(np.abs(cells - predicted))
    return kinds, np.where(mended, np.where(rescaled, factor, shift), distance)


def _grave(baseline: Baseline, cells: Array, scores: Array, factors: Array) -> Array:
    """Say which sensors are far outside their range, or rescaled as by a change of units."""
    level, reach = median(cells), baseline.reach
    beyond = np.fmax(baseline.low - level, np.where(baseline.idles, 0, level - baseline.high))
    far = ((scores > 1) & (beyond > reach / 2)) | ((scores > 2) & (beyond > reach / 20))
    decades = np.abs(np.log10(np.abs(factors)))
    return np.asarray(far | (decades > 2) | _in_group(decades > 0.9))


def _spikes(baseline: Baseline, extremes: Array) -> Array:
    """Return each sensor's impossible reading, such as -9999 for a gap, or NaN if it has none."""
    (least, most), reach = extremes, baseline.reach
    has_floor = ~np.isnan(baseline.scaling.knee)
    under = least < np.where(has_floor, -reach / 2, baseline.low - SPIKE * reach)
    return np.where(under, least, np.where(most > baseline.high + SPIKE * reach, most, np.nan))


def _in_group(mask: Array) -> Array:
    return np.asarray(mask & (mask.sum() >= GROUP))
