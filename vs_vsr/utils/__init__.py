"""Errors, atomic files, progress reporting and huge pages."""
