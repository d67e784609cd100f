"""End the process promptly on Ctrl-C, even while the main thread waits in native code.

Nothing is unwound, so use this only where every file is written atomically.
"""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

EXIT_STATUS = 128 + signal.SIGINT


def _defer_to_watcher(*_: object) -> None:
    """The Python-level handler. The C-level one has already written to the wakeup socket."""


def exit_on_interrupt() -> None:
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return  # A background job ignores SIGINT.
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def watch_signals() -> None:
        with reader, writer:
            while reader.recv(1)[0] != signal.SIGINT:
                pass
            os._exit(EXIT_STATUS)

    signal.set_wakeup_fd(writer.fileno())
    signal.signal(signal.SIGINT, _defer_to_watcher)
    Thread(target=watch_signals, name="vs-vsr interrupts", daemon=True).start()


@contextmanager
def kill_on_interrupt() -> Iterator[None]:
    """Leave SIGINT to the operating system, for native calls that hold the GIL for long."""
    if signal.getsignal(signal.SIGINT) is not _defer_to_watcher:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, _defer_to_watcher)
