"""Run a blocking library call so that Ctrl-C does not wait for it."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread

POLL_INTERVAL = 0.1  # seconds


def run_in_background[T](function: Callable[[], T]) -> Future[T]:
    future = Future[T]()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    # Python joins an executor's threads at exit, but not a daemon thread.
    Thread(target=run_function, name="vs-vsr index", daemon=True).start()
    return future


def wait_for_result[T](future: Future[T]) -> T:
    # On Windows, a wait without a timeout cannot be interrupted.
    while not future.done():
        wait([future], POLL_INTERVAL)
    return future.result()
