"""The parameters of the verbs, each stated once.

A field is ``Annotated[type, constraints..., "help text"]``. Validation, command-line flags and the
YAML schema are derived from it. These modules import nothing heavy, so ``--help`` is instant.
"""
