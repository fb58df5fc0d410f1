"""Gives a view of an imputation as a DataFrame in the form of the user's table."""

import pandas as pd

from bigsvd.io.tables.original import revision_of
from bigsvd.io.tables.revised import as_dataframe
from bigsvd.matrix import Matrix


def to_frame(view: Matrix, as_flags: bool = False) -> pd.DataFrame:
    """Return the table that ``view`` revises. Any other matrix has its labels as its index.

    ``as_flags`` makes a mask boolean, and false in the columns that are never filled.
    """
    if (revision := revision_of(view.data)) is None:
        return view.to_pandas() != 0 if as_flags else view.to_pandas()
    frame = as_dataframe(view.data, revision, view.to_numpy())
    if not as_flags:
        return frame
    marked = {*revision.table.data_names, *revision.levels}
    flags = [
        x.to_numpy() != 0 if str(key) in marked else [False] * len(x) for key, x in frame.items()
    ]
    return pd.DataFrame(dict(enumerate(flags)), frame.index).set_axis(frame.columns, axis=1)
