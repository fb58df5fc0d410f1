"""``python -m bigsvd``."""

from bigsvd.cli import main

main(prog_name="bigsvd")
