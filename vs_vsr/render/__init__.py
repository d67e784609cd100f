"""From a file to a finished file, through the same filters that scripts call."""
