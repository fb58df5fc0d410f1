"""Runs each field's shipped pipeline, report and all, on input five times its memory.

python -m benchmarks.beyond_memory [enso] [single_cells] [genotypes] [embeddings]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import counts, embeddings, eofs, genotypes
from benchmarks.contest import heading, peak_of, row
from benchmarks.workloads import FOLDER

PIPELINES = Path(__file__).parents[1] / "pipelines"
INPUTS = {
    "enso": lambda: [eofs.sst_file(FOLDER, 0.4)],
    "single_cells": lambda: [counts.counts_file(counts.CELLS)] * 3,
    "genotypes": lambda: [genotypes.bed_file(8 * genotypes.PEOPLE, genotypes.MARKERS)],
    "embeddings": lambda: sorted(embeddings.shards(embeddings.ROWS).glob("*.parquet")) * 3,
}
SETTINGS = {"enso": ["region=null"]}
"""The whole globe, since a region would leave most of the file out."""


def measure(name: str, files: Sequence[Path], folder: Path) -> None:
    """Print the peak of one pipeline. Several ``files`` are first linked into ``folder``."""
    size, path = sum(x.stat().st_size for x in files), files[0]
    if files[1:]:
        for number, file in enumerate(files):
            (folder / f"{number}{file.suffix}").hardlink_to(file)
        path = folder / f"*{path.suffix}"
    settings = [f"path={path}", f"output={folder / 'results'}", f"memory={size // 5}"]
    flags = (f"--set={x}" for x in (*settings, *SETTINGS.get(name, ())))
    peak = peak_of("from bigsvd.cli import main; main()", "run", PIPELINES / f"{name}.yaml", *flags)
    row([f"`{name}.yaml`", *(f"{x:,.0f}" for x in (size / 1e6, size / 5e6, peak * 1000))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(INPUTS))
    names = parser.parse_args().names
    FOLDER.mkdir(parents=True, exist_ok=True)
    heading("Beyond memory", "Pipeline", "Input, MB", "`memory`, MB", "Peak of the process, MB")
    for name in names:
        with TemporaryDirectory(dir=FOLDER) as folder:
            measure(name, INPUTS[name](), Path(folder))


if __name__ == "__main__":
    main()
