"""Colour, plane layouts and geometry of VapourSynth clips."""
