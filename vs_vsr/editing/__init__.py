"""Upscale the ranges that an edited timeline uses, and relink the timeline to them."""
