"""Estimators with scikit-learn's names. ``X`` may also be a path, batches or a lazy matrix."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from os import PathLike
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn import base
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from bigsvd.blocks.source import Array
from bigsvd.decompose.model import Decomposition
from bigsvd.io.batches import is_stream
from bigsvd.matrix import Matrix
from bigsvd.verbs.definitions import impute, pca, read, svd

__all__ = ["PCA", "Imputer", "TruncatedSVD"]

_FLOATS = (np.float64, np.float32)
_SOLVERS = {"full": "tsqr", "covariance_eigh": "gram", "arpack": "krylov", "randomized": "krylov"}


@dataclass(eq=False, repr=False, kw_only=True)
class _Transformer(base.TransformerMixin, base.BaseEstimator):  # type: ignore[misc]
    """The parameters that all the estimators have, and the checks of their input."""

    random_state: Any = None
    memory: int | str | None = None
    n_jobs: int | None = None
    _fills: ClassVar[bool] = False

    @property
    def _takes_gaps(self) -> bool:
        return self._fills or bool(getattr(self, "gaps", None))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_gaps
        tags.input_tags.sparse = not self._fills
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        X = self._opened(X) if is_stream(X) else X  # A stream can be read only once.
        return cast(Array, self.fit(X).transform(X))

    def _opened(self, X: Any) -> Matrix:
        return read(X, memory=self.memory)

    def _matrix(self, X: Any, reset: bool, fewest_rows: int = 1) -> Any:
        """Validate ``X``. Data in memory follows scikit-learn's rule: each column is a feature."""
        if not (isinstance(X, str | PathLike | Matrix) or hasattr(X, "chunks") or is_stream(X)):
            return validate_data(
                self,
                X,
                reset=reset,
                dtype=_FLOATS,
                accept_sparse=False if self._fills else ("csr", "csc"),
                ensure_all_finite="allow-nan" if self._takes_gaps else True,
                ensure_min_samples=fewest_rows,
            )
        matrix = self._opened(X)
        if reset:
            self.n_features_in_ = matrix.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            if matrix.columns:
                self.feature_names_in_ = np.array([str(x) for x in matrix.columns], object)
        return matrix

    def _shared_options(self) -> dict[str, Any]:
        state = self.random_state
        seed = state.randint(2**31) if isinstance(state, np.random.RandomState) else state or 0
        workers = None if self.n_jobs == -1 else self.n_jobs
        return {"seed": int(seed), "memory": self.memory, "workers": workers}


class _Decomposer(base.ClassNamePrefixFeaturesOutMixin, _Transformer):  # type: ignore[misc]
    model_: Decomposition
    _centres: ClassVar[bool] = False

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch of any size. The result is that of one fit on all the batches.

        The first batches are held until they have ``n_components`` rows, and a PCA's have two.
        """
        if hasattr(self, "model_"):
            return self._set_fitted(self.model_.update(self._matrix(X, reset=False)))
        held = getattr(self, "_held", [])
        batch = self._matrix(X, reset=not held)
        held = [*held, batch]
        self.n_samples_seen_ = sum(x.shape[0] for x in held)
        if self.n_samples_seen_ >= self._fewest_rows():
            return self._fit(held if held[1:] else batch)
        self._held = [*held[:-1], batch if isinstance(batch, Matrix) else batch.copy()]
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit(self._matrix(X, reset=True, fewest_rows=1 + self._centres))

    def transform(self, X: Any) -> Array:
        state = vars(self)
        plain = "model_" in state and "feature_names_in_" not in state
        scores = self.model_.quick_scores(X) if plain and getattr(X, "ndim", 0) == 2 else None
        if scores is not None:
            return scores
        self._require_fitted()
        return self.model_.transform(self._matrix(X, reset=False)).to_numpy()

    def inverse_transform(self, X: Any) -> Array:
        self._require_fitted()
        return self.model_.inverse_transform(check_array(X, dtype=_FLOATS)).to_numpy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _require_fitted(self) -> None:
        if hasattr(self, "_held"):
            seen = f"partial_fit has had {self.n_samples_seen_} rows"
            raise NotFittedError(f"{seen}, and needs {self._fewest_rows()} for a first model")
        check_is_fitted(self)

    def _fewest_rows(self) -> int:
        rank = self.n_components if isinstance(self.n_components, Integral) else 1
        return max(min(int(rank), self.n_features_in_), 1 + self._centres)

    def _fit(self, rows: Any) -> Self:
        raise NotImplementedError

    def _options(self, solver: str) -> dict[str, Any]:
        size = "variance" if isinstance(self.n_components, float) else "rank"
        options = {
            size: self.n_components,
            "method": _SOLVERS.get(solver, solver),
            "gaps": self.gaps,
        }
        return options | ({"tol": self.tol} if self.tol else {}) | self._shared_options()

    def _set_fitted(self, model: Decomposition) -> Self:
        """Set the fitted attributes that scikit-learn's own estimator has."""
        self.__dict__.pop("_held", None)
        self.model_, self.components_ = model, model.components
        self.singular_values_ = model.singular_values
        self.n_components_ = self._n_features_out = model.rank
        self.n_samples_ = self.n_samples_seen_ = model.n_rows
        return self


@dataclass(eq=False, repr=False)
class PCA(_Decomposer):
    """As ``sklearn.decomposition.PCA``, with ``IncrementalPCA``'s ``partial_fit``.

    ``n_components`` is a count, a share of the variance, or ``"auto"``. ``model_`` is the fitted
    ``bigsvd`` model.
    """

    n_components: int | float | str | None = None
    _: KW_ONLY
    whiten: bool = False
    svd_solver: str = "auto"
    tol: float = 1e-4
    gaps: str | None = None
    _centres = True

    def _fit(self, rows: Any) -> Self:
        return self._set_fitted(pca(rows, whiten=self.whiten, **self._options(self.svd_solver)))

    def _set_fitted(self, model: Decomposition) -> Self:
        self.mean_ = model.mean
        self.explained_variance_ = model.explained_variance
        self.explained_variance_ratio_ = model.explained_variance_ratio
        dropped = min(model.n_rows, model.columns.size) - model.rank
        self.noise_variance_ = model.remainder / (model.n_rows - 1) / dropped if dropped else 0.0
        return super()._set_fitted(model)


@dataclass(eq=False, repr=False)
class TruncatedSVD(_Decomposer):
    """As ``sklearn.decomposition.TruncatedSVD``: the matrix is not centred."""

    n_components: int | str = 2
    _: KW_ONLY
    algorithm: str = "auto"
    tol: float = 1e-4
    gaps: str | None = None

    def _fit(self, rows: Any) -> Self:
        return self._set_fitted(svd(rows, **self._options(self.algorithm)))

    def _set_fitted(self, model: Decomposition) -> Self:
        # scikit-learn means the variance of the scores, though the fit is about the origin.
        m, moments = model.n_rows, model.moments
        means = np.nan_to_num(model.components) @ moments.mean
        self.explained_variance_ = (model.singular_values**2 / m - means**2).clip(0)
        self.explained_variance_ratio_ = self.explained_variance_ * m / (moments.squares.sum() or 1)
        return super()._set_fitted(model)


@dataclass(eq=False, repr=False)
class Imputer(base.OneToOneFeatureMixin, _Transformer):  # type: ignore[misc]
    """Fills gaps, in place of ``IterativeImputer``. By default it picks its method and rank.

    No gap is left: a row with no value gets the column means, and a column that had none gets 0.
    Rows are independent, as cross-validation needs. For a series, set ``ordered=True``.
    """

    n_components: int | None = None
    _: KW_ONLY
    method: str = "auto"
    min_value: float | None = None
    max_value: float | None = None
    max_iter: int | None = None
    ordered: bool | None = False
    period: int | None = None
    _fills = True

    def fit(self, X: Any, y: Any = None) -> Self:
        self.model_ = impute(
            self._matrix(X, reset=True, fewest_rows=2),
            method=self.method,
            bounds=(self.min_value, self.max_value),
            rank=self.n_components,
            max_iter=self.max_iter,
            ordered=True if self.method == "temporal" or self.period else self.ordered,
            period=self.period,
            **self._shared_options(),
        ).model
        self.n_iter_ = self.model_.diagnostics.iterations
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        filled: Array = self.model_.fill(self._matrix(X, reset=False)).to_numpy()
        np.copyto(filled, np.nan_to_num(self.model_.mean), where=np.isnan(filled))
        return filled
