"""The rules for reading the days that a nightly job keeps as one matrix."""

import re
from dataclasses import replace

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.widen import in_all_columns, in_all_labels
from bigsvd.errors import InputError
from bigsvd.paths import DataPath

_DAY = re.compile(r"(.*/[^/.]+)(?:\.\w+)?/date=[\d-]{10}/[^/]+")
"""Matches a file of one day. The group is the folder of its stage."""


def as_days(paths: list[DataPath], parts: list[Labelled]) -> list[Labelled]:
    """Return the ``parts`` that were read from ``paths``, ready to stack.

    Filled days may differ in their columns, as sensors come and go. Scores must share their axes.
    """
    stages = {(found := _DAY.fullmatch(path.fs_path)) and found[1] for path in paths}
    if len(parts) < 2 or len(stages) > 1 or not (stage := stages.pop()):
        return parts
    if len({part.attrs.get("axes_id") for part in parts} - {None}) > 1:
        raise InputError(
            f"the days in {stage} are on different axes, as a refit or its rollback is under way; "
            "read them once it is over, and if it was killed, run the pipeline first"
        )
    if replace(paths[0], fs_path=f"{stage}.mask").exists():
        return in_all_columns(parts)
    return in_all_labels(parts) if parts[-1].attrs.get("axes_id") else parts
