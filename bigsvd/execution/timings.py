"""The timing constants that plans are priced with, in seconds on one core.

``python -m benchmarks.timings`` measures each on the unit of work that its line names. They only
rank one plan against another, so a factor of two or three is close enough, and no result depends on
them beyond the choice of method.
"""

READ_SECONDS = 6e-10  # a byte that is read and decoded, from a zstd store in the page cache
STAGE_SECONDS = 6e-10  # a byte that is transposed and written to a scratch copy
PIECE_SECONDS = 2e-6  # a column of a block that is read from such a copy, which takes a system call
FLOP_SECONDS = 2.5e-12  # a BLAS flop, for each byte of the dtype: 50 GFLOP/s in float64
CENTRE_SECONDS = 2e-10  # a byte of a strip that is centred: 5 GB/s
STRIP_SECONDS = 1e-10  # a byte of a strip that is multiplied as it is: 10 GB/s
MERGE_SECONDS = 3e-11  # a byte of a task's memory, when a strip's result is added to it
PASS_SECONDS = 2e-3  # starting a sweep
BLAS_SPIN_SECONDS = 0.1  # how long OpenBLAS's threads spin after a product
SPARSE_ENTRY_SECONDS = 2e-8  # an entry in SciPy's sparse AᵀA
SPARSE_PAIR_SECONDS = 8e-9  # a pair of entries of one row, in the same product
NUMBA_PAIR_SECONDS = 5e-10  # such a pair, through Numba
SCIPY_PRODUCT_SECONDS = 1.1e-10  # a byte of a sparse entry, times one vector and back
NUMBA_PRODUCT_SECONDS = 4.5e-11  # the same through Numba
LOOKUP_SECONDS = 5e-11  # a packed genotype, times one vector and back, through Numba
COMPILER_SECONDS = 0.4  # loading Numba and compiling that product
SPARSE_PROJECTION_SECONDS = 1e-9  # a sparse entry and a vector, in a pass of compressed
EIGH_SECONDS = 1e-10  # n³, for all the eigenpairs of an n x n matrix
LEADING_EIGH_SECONDS = 2e-11  # n³, for a few of them
QR_SECONDS = 7e-11  # m n², in tsqr's QR factorisations
QR_CELL_SECONDS = 1e-8  # a cell that tsqr centres and copies for LAPACK
SVD_SECONDS = 3e-10  # k² n, for the SVD of tsqr's k x n root
THIN_QR_SECONDS = 2e-10  # m k², for the QR factorisation of k vectors of length m
THIN_SVD_SECONDS = 5e-10  # n k², for the SVD of k vectors of length n
