"""The exception type for errors that this package reports."""


class VsrError(ValueError):
    """An error that the user can fix. The message is one line: the cause, then the remedy."""


def summarize_error(error: BaseException) -> str:
    """A library's error, shortened to one line for use in a `VsrError`."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
