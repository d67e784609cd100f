"""Side-by-side comparisons of models and settings."""
