"""Races raw counts to 50 scores a cell against scanpy, which holds the counts in memory."""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contest import BIGSVD, Contender, heading, race, row
from benchmarks.workloads import FOLDER

CELLS, GENES, FEATURES, RANK = 191_000, 20_000, 2000, 50
RECIPE = {"normalize": "total", "log1p": True, "scale": True, "clip": 10}


def simulated(cells: int, genes: int = GENES, depth: int = 673, types: int = 30) -> Any:
    """Return an AnnData of counts like a droplet experiment's, with about ``depth`` draws a cell.

    Genes' rates span four orders of magnitude. Each cell draws from its type, which has markers of
    its own, and from one of as many programmes. A draw gives a burst of molecules.
    """
    import anndata
    import pandas as pd
    from scipy import sparse

    random, slots = np.random.default_rng(0), 50 * genes
    base, bursts = random.lognormal(0, 1.9, genes), random.beta(8, 1.5, genes)
    raised = random.random((2 * types, genes)) < 0.01
    rates = base * random.lognormal(2.5 * raised, 0.3)
    shares = rates.cumsum(axis=1) / rates.sum(axis=1, keepdims=True)
    tables = np.array([x.searchsorted(np.arange(slots) / slots).astype("i4") for x in shares])
    kind = random.choice(types, cells, p=random.dirichlet(np.full(types, 2)))
    programme, strength = types + random.integers(types, size=cells), random.beta(1, 3, cells)
    draws, parts = random.poisson(depth * random.lognormal(0, 0.5, cells)), []
    for group in np.array_split(np.argsort(kind, kind="stable"), cells // 2000 + 1):
        cell = group.repeat(draws[group])
        table = np.where(random.random(len(cell)) < strength[cell], programme[cell], kind[cell])
        gene = tables[table, random.integers(slots, size=len(cell))]
        starts = np.append(0, draws[group].cumsum()).astype("i4")
        molecules = random.geometric(bursts[gene]).astype("f4")
        parts.append(sparse.csr_matrix((molecules, gene, starts), (len(group), genes)))
        parts[-1].sum_duplicates()
    counts = sparse.vstack(parts, "csr")[np.argsort(np.argsort(kind, kind="stable"))]
    obs = pd.DataFrame({"type": [f"type {x}" for x in kind]}, [f"cell{i}" for i in range(cells)])
    return anndata.AnnData(counts, obs, pd.DataFrame(index=[f"gene{j}" for j in range(genes)]))


def with_bigsvd(path: Path, memory: str) -> tuple[Any, ...]:
    import bigsvd

    started = time.process_time()
    counts = bigsvd.read(path, memory=memory)
    model = bigsvd.pca(counts, rank=RANK, features=FEATURES, memory=memory, **RECIPE)
    scores = model.transform(counts).to_numpy()
    return time.process_time() - started, model.loadings.columns, model.components, scores


def with_scanpy(path: Path, solver: str | None) -> tuple[Any, ...]:
    import scanpy

    warnings.simplefilter("ignore")
    started = time.process_time()
    cells = scanpy.read_h5ad(path)
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=FEATURES, subset=True)
    scanpy.pp.scale(cells, max_value=10)
    scanpy.pp.pca(cells, n_comps=RANK, svd_solver=solver)
    answer = list(cells.var_names), cells.varm["PCs"].T, cells.obsm["X_pca"]
    return time.process_time() - started, *answer


def counts_file(cells: int) -> Path:
    if not (path := FOLDER / f"counts-{cells}.h5ad").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        simulated(cells).write_h5ad(unfinished := path.with_suffix(".partial"))
        unfinished.rename(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the 191,000 cells")
    parser.add_argument("--memory", nargs="*", default=["1GB", "175MB"], help="bigsvd's budgets")
    parser.add_argument("--solvers", nargs="*", default=["arpack", "covariance_eigh"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    cells = int(CELLS * arguments.share)
    path, ours = counts_file(cells), (*BIGSVD, "anndata")
    contenders = [
        *(Contender(f"bigsvd, {x}", partial(with_bigsvd, path, x), ours) for x in arguments.memory),
        *(
            Contender(f"scanpy, {x}", partial(with_scanpy, path, x), ["scanpy"])
            for x in arguments.solvers
        ),
    ]
    laps = race(contenders, arguments.repeats)
    title = f"Counts: {cells:,} cells, {path.stat().st_size / 1e6:.0f} MB"
    titles = ("Seconds", "CPU seconds", "Peak GB", "Same genes", "Components differ by")
    heading(title, "Contender", *titles)
    for name, lap in laps.items():
        _, genes, components, _ = laps[contenders[0].name].answer
        cpu, own_genes, own, _ = lap.answer
        same, apart = own_genes == genes, np.nan
        if same:
            apart = np.abs(own * np.sign(np.sum(own * components, 1))[:, None] - components).max()
        row([name, f"{lap.seconds:.1f}", f"{cpu:.1f}", f"{lap.peak:.2f}", same, f"{apart:.0e}"])


if __name__ == "__main__":
    main()
