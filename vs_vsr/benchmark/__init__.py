"""Measure the filters' speed and memory through vspipe, beside an independent baseline."""
