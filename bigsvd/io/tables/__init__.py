"""Tables: DataFrames, CSV and Parquet, with a row of the matrix on each line or one cell."""
