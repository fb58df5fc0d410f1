"""The parts of the model for maps, against dense formulas and fields of known covariance."""

import numpy as np
import pytest
from scipy import fft

from bigsvd.blocks.labels import Axis, Coordinate, Grid
from bigsvd.imputation.grids.boxes import Sea
from bigsvd.imputation.grids.covariance import (
    CORRELATIONS,
    DURATIONS,
    WIDTHS,
    Covariance,
    fit_covariance,
)
from bigsvd.imputation.grids.solver import Patterns, System

SHAPE = (6, 7, 9)


def covariance_of(*terms, stretch=(1, 0.5)):
    """Each term is a shape in time, a width and a variance."""
    weights = np.zeros((len(CORRELATIONS) + len(DURATIONS), len(WIDTHS)))
    for in_time, width, variance in terms:
        weights[in_time, np.flatnonzero(np.isclose(WIDTHS, width))] = variance
    return Covariance(weights, np.array(stretch, float))


def mirrored(correlation, size):
    """The covariance matrix of a stationary series that is mirrored at both of its ends."""
    i, j, turns = *np.indices((size, size)), 2 * size * np.arange(-60, 61)[:, None, None]
    return (correlation(abs(i - j + turns)) + correlation(abs(i + j + 1 + turns))).sum(axis=0)


def dense_problem(rank):
    """Return a system, and the same field's covariance, built from correlations alone."""
    from scipy.special import ive

    random = np.random.default_rng(rank)
    in_space = [
        mirrored(lambda h, w=width: ive(h, w**2) / ive(0, w**2), size)
        for width, size in ((2, SHAPE[1]), (1, SHAPE[2]))
    ]
    in_time = mirrored(lambda h: CORRELATIONS[2] ** h, SHAPE[0])
    matrix = np.kron(in_time, np.kron(*in_space)) + 0.05 * np.eye(np.prod(SHAPE))
    patterns = Patterns(
        random.standard_normal((rank, *SHAPE[1:]), "f4"), np.linspace(0.2, 0.8, rank)
    )
    for one, rho in zip(patterns.maps, patterns.persistence, strict=True):
        matrix += np.kron(mirrored(lambda h, rho=rho: rho**h, SHAPE[0]), np.outer(one, one))
    field = (np.linalg.cholesky(matrix) @ random.standard_normal(len(matrix))).reshape(SHAPE)
    field[random.random(SHAPE) < 0.3] = field[3] = field[1, 2:6, 3:8] = np.nan
    covariance = covariance_of((2, 2, 1), (0, 0, 0.05))
    return System(field.astype("f4"), covariance, patterns), matrix


@pytest.mark.parametrize("rank", [0, 2])
def test_fills_and_draws_are_those_of_the_dense_gaussian_conditional(rank):
    system, matrix = dense_problem(rank)
    gaps = system.gaps.ravel()
    gain = np.linalg.solve(matrix[~gaps][:, ~gaps], matrix[~gaps][:, gaps]).T
    variance = np.diag(matrix[gaps][:, gaps] - gain @ matrix[~gaps][:, gaps])
    expected = gain @ system.field.ravel()[~gaps]
    np.testing.assert_allclose(system.mean(80).ravel()[gaps], expected, atol=2e-3)
    random = np.random.default_rng(0)
    errors = np.array([system.simulated_errors(20, random).ravel()[gaps] for _ in range(60)])
    assert np.mean(errors**2 / variance) == pytest.approx(1, abs=0.12)
    if not rank:
        assert np.corrcoef(system.difficulty().ravel()[gaps], variance)[0, 1] > 0.7


def test_the_scores_are_those_of_a_dense_regression_with_an_autoregressive_prior():
    system, _ = dense_problem(2)
    maps, steps = system.patterns.maps.reshape(2, -1), np.arange(SHAPE[0])
    lags, seen = abs(steps[:, None] - steps), ~system.gaps.ravel()
    prior = sum(
        np.kron(rho**lags, np.diag(x)) for rho, x in zip((0.2, 0.8), np.eye(2), strict=True)
    )
    design = np.kron(np.eye(SHAPE[0]), maps.T)[seen]
    posterior = np.linalg.inv(np.linalg.inv(prior) + design.T @ design / 3)
    means, variances = system.patterns.scores(system.field, 3)
    expected = posterior @ design.T @ system.field.ravel()[seen] / 3
    np.testing.assert_allclose(means.ravel(), expected, atol=1e-5)
    np.testing.assert_allclose(variances.ravel(), np.diag(posterior), atol=1e-5)


def test_a_fitted_covariance_fills_nearly_as_well_as_the_true_one():
    random, shape = np.random.default_rng(0), (16, 40, 40)
    true = covariance_of((3, 4, 1), (0, 8, 0.5), (0, 0, 0.02))
    field = fft.idctn(random.standard_normal(shape) * np.sqrt(true.spectrum(shape)), norm="ortho")
    clouds = np.kron(random.random((16, 5, 5)) < 0.4, np.ones((1, 8, 8))) > 0
    seen, none = (
        np.where(clouds, np.nan, field).astype("f4"),
        Patterns(np.empty((0, 40, 40), "f4"), np.empty(0)),
    )
    fitted = fit_covariance([seen])
    ours, best = (np.std((System(seen, x, none).mean(30) - field)[clouds]) for x in (fitted, true))
    assert ours < 1.05 * best
    assert fitted.stretch[1] < 0.75 < fitted.stretch[0]


@pytest.mark.parametrize(
    ("longitudes", "wraps"),
    [
        (np.arange(0, 360, 2.5), True),
        (np.linspace(180, -180, 145), True),
        (np.roll(np.arange(-180, 180, 2.5), 72), True),
        (np.arange(0, 350, 2.5), False),
    ],
)
def test_boxes_cover_the_sea_once_and_reach_round_the_globe(longitudes, wraps):
    size = len(longitudes)
    grid = Grid(("lat", "lon"), (130, size), {"lon": Coordinate(("lon",), longitudes)})
    columns = np.flatnonzero(np.random.default_rng(0).random(130 * size) < 0.7)
    sea = Sea.of(Axis(130 * size, grid=grid), columns)
    boxes = list(sea.boxes(sea.sides(7000)))
    assert len(boxes) > 3
    assert max(box.own.size for box in boxes) <= sea.cells(sea.sides(7000)) <= 7000
    assert sorted(np.concatenate([x.positions[x.own] for x in boxes])) == list(range(len(columns)))
    first = boxes[0].positions
    assert (size - 1 in columns[first[first >= 0]] % size) == wraps
