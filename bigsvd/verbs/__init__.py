"""The verbs, shared by Python, the command line and pipelines."""

from typing import Any

from bigsvd.verbs import definitions
from bigsvd.verbs.verb import Verb

VERBS: dict[str, Verb[Any]] = {k: v for k, v in vars(definitions).items() if isinstance(v, Verb)}
"""Each verb by its name, in the order in which ``bigsvd --help`` lists them."""
