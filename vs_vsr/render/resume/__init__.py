"""The stored state of an unfinished render, and the rules for resuming it."""
