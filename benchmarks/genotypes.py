"""Races ten components of genotypes with gaps, and each person's scores, against PLINK 2."""

import argparse
import os
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

import bigsvd
from benchmarks.contest import BIGSVD, Contender, heading, race, row
from benchmarks.workloads import FOLDER

PEOPLE, MARKERS, POPULATIONS, RANK = 5000, 200_000, 11, 10


def write_bed(path: Path, people: int, markers: int, populations: int) -> None:
    """Write a .bed, .bim and .fam in which 1% of the calls are missing, and FID is the population.

    Each population's allele frequencies have drifted from common ones (Balding and Nichols, 1995).
    """
    random = np.random.default_rng(0)
    homes = np.arange(people) % populations
    drift = np.linspace(0.01, 0.05, populations)  # each one's F_ST
    with path.open("wb") as file:
        file.write(b"\x6c\x1b\x01")
        for first in range(0, markers, 200):
            common = random.uniform(0.05, 0.5, (min(200, markers - first), 1))
            own = random.beta(common * (1 / drift - 1), (1 - common) * (1 / drift - 1))
            one, two = ((2**16 * x).astype(np.uint16)[:, homes] for x in (own * (2 - own), own**2))
            draws, faults = random.integers(0, 2**16, (2, len(own), people), np.uint16)
            # The two bits are 00 for two ALT alleles, 10 for one, 11 for none, and 01 for a gap.
            gaps = faults < 0.01 * 2**16
            bits = np.stack([(draws >= one) | gaps, (draws >= two) & ~gaps], axis=2)
            file.write(np.packbits(bits.reshape(len(own), -1), axis=1, bitorder="little").data)
    fam = (f"pop{home + 1} person{i + 1} 0 0 0 -9\n" for i, home in enumerate(homes))
    bim = (f"{1 + 22 * j // markers}\tsnp{j + 1}\t0\t{j + 1}\tA\tG\n" for j in range(markers))
    path.with_suffix(".fam").write_text("".join(fam))
    path.with_suffix(".bim").write_text("".join(bim))


def bed_file(people: int, markers: int) -> Path:
    if not (path := FOLDER / f"genotypes-{people}-{markers}.bed").with_suffix(".bim").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        write_bed(path, people, markers, POPULATIONS)
    return path


def int8_store(bed: Path) -> Path:
    """Return the same calls in chunks of 10,000 markers, with -1 for a gap."""
    if not (path := bed.with_suffix(".zarr")).exists():
        m, n = bigsvd.read(bed).shape
        array = zarr.create_array(path, shape=(m, n), chunks=(m, 10_000), dtype="i1")
        for left in range(0, n, 10_000):
            calls = bigsvd.read(bed, columns=f"{left}:{left + 10_000}").to_numpy()
            array[:, left : left + 10_000] = np.nan_to_num(calls, nan=-1)
    return path


def with_bigsvd(path: Path, **reading: Any) -> tuple[Any, ...]:
    started = time.process_time()
    calls = bigsvd.read(path, memory="1GB", **reading)
    model = bigsvd.pca(calls, rank=RANK, gaps="mean", scale="binomial", memory="1GB")
    vectors = model.left_vectors(calls).to_numpy()
    return time.process_time() - started, None, model.singular_values**2 / calls.shape[1], vectors


def with_plink(path: Path) -> tuple[Any, ...]:
    out = FOLDER / "plink"
    cost = command("plink2", "--bfile", path.with_suffix(""), "--pca", RANK, "approx", "--out", out)
    vectors = np.loadtxt(f"{out}.eigenvec", usecols=range(2, 2 + RANK))
    return *cost, np.loadtxt(f"{out}.eigenval"), vectors


def command(*words: object) -> tuple[float, float]:
    """Run a command, and return its CPU seconds and its peak memory in GB."""
    process = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the markers")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    markers = int(MARKERS * arguments.share)
    path, ours = bed_file(PEOPLE, markers), (*BIGSVD, "pandas", "numba")
    contenders = [
        Contender("bigsvd, .bed", partial(with_bigsvd, path), ours),
        Contender("bigsvd, int8 zarr", partial(with_bigsvd, int8_store(path), missing=-1), ours),
        Contender("PLINK 2 --pca approx", partial(with_plink, path)),
    ]
    laps = race(contenders, arguments.repeats)
    titles = ("Seconds", "CPU seconds", "Peak GB", "Eigenvalues differ by", "Vectors differ by")
    heading(f"Genotypes: {PEOPLE:,} people, {markers:,} markers", "Contender", *titles)
    *_, values, vectors = laps[contenders[-1].name].answer
    for name, lap in laps.items():
        cpu, peak, own_values, own = lap.answer
        signed = own * np.sign(np.sum(own * vectors, axis=0))
        apart = (f"{np.abs(x).max():.0e}" for x in (own_values / values - 1, signed - vectors))
        row([name, f"{lap.seconds:.1f}", f"{cpu:.1f}", f"{peak or lap.peak:.2f}", *apart])


if __name__ == "__main__":
    main()
