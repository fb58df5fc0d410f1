"""Models that fill a gap from the rows before and after it, and the choice to use one."""
