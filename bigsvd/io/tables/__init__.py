"""Reads and writes tables: text, Parquet, Feather, workbooks, and DataFrames.

Text goes through ``splitting`` (lines into cells), ``heading`` (where the data starts), ``numbers``
(cells into floats) and ``parsing``, which ``text`` drives. Typed tables go through ``arrow`` or
``frames``. For all of them, ``roles`` decides which columns are labels.

Each reader also leaves an ``Original``, by which ``revised`` and ``respelled`` put a result's cells
back into the user's own table.
"""
