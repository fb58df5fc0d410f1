"""Simulates genotypes for genotypes.yaml, so that it runs with no data of your own."""

import sys
from pathlib import Path

import numpy as np


def write_bed(path: Path, people: int = 600, markers: int = 20_000, populations: int = 4) -> None:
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


if __name__ == "__main__":
    write_bed(Path(sys.argv[1]))
