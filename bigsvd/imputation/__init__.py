"""Gap filling: one loop over interchangeable models, and the trials that choose among them.

Everything here works on standardised columns. A gap is NaN in a dense block, and an absent entry
in a sparse one.
"""
