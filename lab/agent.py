"""What matters of Juju's unit agent between hooks: its lock, and `juju-exec`.

Run as a program, this is `juju-exec`.
"""

import os
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class MachineLock:
    """Lets one hook, action or command run at a time. Commands that wait go first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_held = False
        self._commands_waiting = 0

    @contextmanager
    def held(self, *, for_command: bool) -> Iterator[None]:
        with self._changed:
            self._commands_waiting += for_command
            self._changed.wait_for(
                lambda: not self._is_held and (for_command or not self._commands_waiting)
            )
            self._commands_waiting -= for_command
            self._is_held = True
        try:
            yield
        finally:
            with self._changed:
                self._is_held = False
                self._changed.notify_all()


@contextmanager
def listening(path: str, run: Callable[[str], int]) -> Iterator[None]:
    """Serve `juju-exec`. A command is run once, to its end, whatever becomes of its caller."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            exit_code = run(self.rfile.read().decode())
            with suppress(OSError):
                self.wfile.write(str(exit_code).encode())

    with socketserver.ThreadingUnixStreamServer(path, Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _juju_exec(path: str, unit: str, *arguments: str) -> int | str:
    if "JUJU_CONTEXT_ID" in os.environ:
        return 'ERROR cannot use "juju-exec" as a hook command'
    if len(arguments) != 3 or arguments[:2] != ("-u", unit):
        return f"ERROR expected -u {unit} and one command"
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(path)
        agent.sendall(arguments[2].encode())
        agent.shutdown(socket.SHUT_WR)
        return int(agent.recv(16) or 1)


if __name__ == "__main__":
    sys.exit(_juju_exec(*sys.argv[1:]))
