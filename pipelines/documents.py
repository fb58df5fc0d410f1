"""The first stage of documents.yaml. It needs scikit-learn."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer


def tfidf(folder: Path | None = None) -> pd.DataFrame:
    """A sparse table of each document's words, with its name and group as labels."""
    found = _files(Path(folder)) if folder else _scipy_manual()
    documents = pd.DataFrame(found, columns=["document", "group", "text"])
    vectorizer = TfidfVectorizer(
        stop_words="english",
        token_pattern=r"\b[^\W\d_]{3,}\b",
        min_df=2,
        max_df=0.5,
        sublinear_tf=True,
    )
    weights = vectorizer.fit_transform(documents.pop("text"))
    labels = pd.MultiIndex.from_frame(documents)
    return pd.DataFrame.sparse.from_spmatrix(weights, labels, vectorizer.get_feature_names_out())


def _files(folder: Path) -> Iterator[tuple[str, str, str]]:
    for path in sorted(folder.rglob("[!.]*")):
        if path.is_file():
            yield path.name, path.parent.name, path.read_text("utf-8", "replace")


def _scipy_manual() -> Iterator[tuple[str, str, str]]:
    """Each function's description and parameters, without the notes and examples."""
    for group in ("linalg", "ndimage", "signal"):
        module = import_module(f"scipy.{group}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            text = inspect.getdoc(function) or ""
            yield name, group, re.split(r"\n(?:Notes|References|Examples)\n", text)[0]
