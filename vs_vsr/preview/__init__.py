"""A local web page that shows a region of the input as a render would upscale it."""
