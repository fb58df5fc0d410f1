"""The verb that shows a result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from bigsvd.errors import ParameterError
from bigsvd.verbs.verb import Data, Fitted, Verb

if TYPE_CHECKING:
    from bigsvd.reports.page import Report


@Verb
def report(
    model: Fitted,
    input: Data = None,  # type: ignore[assignment]
    imputer: Annotated[Any, "The imputer that filled the input's gaps for the model."] = None,
    color: Annotated[
        Any,
        "The label to colour rows by. Default: the first that makes a few groups, or a date.",
    ] = None,
    color_file: Annotated[
        Path | None, "A table that holds that label: a header, then a line for each row."
    ] = None,
    title: Annotated[str | None, "The page's heading."] = None,
    history: Annotated[
        list[dict[str, Any]] | None, "Each night's drift; a pipeline passes its own."
    ] = None,
) -> "Report":
    """Show a decomposition or an imputation as one self-contained web page.

    With the input too, it shows the rows: their scores, the oddest, and where the gaps are.
    """
    from bigsvd.decompose.compression import Compressed
    from bigsvd.decompose.model import Decomposition
    from bigsvd.imputation.imputer import Imputation, Imputer
    from bigsvd.reports.report import build_report

    if isinstance(model, Compressed):
        input, model = model.input if input is None else input, model.model
    if imputer is None and isinstance(model, Imputer | Imputation):
        model, imputer = None, model
    elif not isinstance(model, Decomposition):
        wanted = "svd, pca or impute" if imputer is None else "svd or pca"
        kind = type(model).__name__
        raise ParameterError(f"model should come from {wanted}, but is of type {kind}", "model")
    if isinstance(imputer, Imputation):
        input, imputer = imputer.input if input is None else input, imputer.scored
    if not isinstance(imputer, Imputer | None):
        kind = type(imputer).__name__
        raise ParameterError(f"imputer should come from impute, but is of type {kind}", "imputer")
    if (color is not None or color_file) and (input is None or model is None):
        raise ParameterError("color needs the input, and a model from svd or pca", "color")
    return build_report(model, imputer, input, color, color_file, title, history)
