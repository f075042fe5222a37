"""Intervals and paired comparisons, as pure functions."""
