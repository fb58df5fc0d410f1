"""Reads a file that says where to compute."""

from __future__ import annotations

import os
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from bigsvd.options.cluster import ComputeConfig
from bigsvd.workflow.spec.document import read_document
from bigsvd.workflow.spec.settings import by_name, refuse_unknown, take
from bigsvd.workflow.spec.stage import checked_run_options
from bigsvd.workflow.spec.templates import Secrets, Template


def load_config(path: str | os.PathLike[str], secrets: Secrets | None = None) -> ComputeConfig:
    document, secrets = read_document(Path(path)), secrets or Secrets()
    given = Template(document, date.today(), secrets).fill(document.value or {}, ())
    if not isinstance(given, dict):
        raise document.error((), "a config is a mapping, with keys such as memory and workers")
    with document.blaming():
        refuse_unknown(given, list(by_name(ComputeConfig)), "a config")
        checked_run_options(given)
        config = take(ComputeConfig, given)
    secrets.add_credentials(config.arguments)
    files: dict[str, Any] = {k: v for k, v in vars(config).items() if isinstance(v, Path)}
    folder = Path(path).absolute().parent
    return replace(config, **{key: folder / file.expanduser() for key, file in files.items()})
