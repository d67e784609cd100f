"""The VapourSynth side: arguments, colour, props, cuts, and frames in and out."""
