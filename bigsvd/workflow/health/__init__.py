"""Tells faults in a night's rows from weather, with limits learnt from the earlier nights."""
