"""Training data: source files, synthetic motion, degradations and batches."""
