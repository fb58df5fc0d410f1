"""The timing constants that plans are priced with, each with where its figure comes from.

Times are seconds on one core. They only rank one plan against another, so a factor of two is
close enough, and no result depends on them beyond the choice of method.
"""

# Reading and staging.

READ_SECONDS = 6e-10
"""To read and decode one byte. An estimate: 1.7 GB/s, for a compressed store in the page cache."""
STAGE_SECONDS = 6e-10
"""To transpose one byte and write it to a scratch copy. An estimate: the same as reading it."""
