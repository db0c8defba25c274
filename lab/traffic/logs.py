"""What containers have printed. A kubelet deletes a log with its container, so each is linked."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .node import Node


class Logs:
    """Keeps them in the background."""

    def __init__(self, folder: Path, nodes: Mapping[str, Node], stop: threading.Event) -> None:
        self._folder, self._nodes, self._stop = folder, nodes, stop
        folder.mkdir()
        threading.Thread(target=self._follow, daemon=True).start()

    def lines(self) -> list[str]:
        """Every line so far, oldest first, after its pod's name and node."""
        self._link()
        found = []
        for file in self._folder.iterdir():
            node, _, pod, *_ = file.name.split("_")
            for line in file.read_text(errors="replace").splitlines():
                time, *_, text = line.split(" ", 3)
                found.append((time, f"{pod} {node} {text}"))
        return [line for _, line in sorted(found)]

    def _follow(self) -> None:
        while not self._stop.wait(0.5):
            self._link()

    def _link(self) -> None:
        for node in list(self._nodes.values()):
            with suppress(FileNotFoundError):  # its pod has just gone
                for log in node.logs.glob("pods/*/*/*.log"):
                    with suppress(FileExistsError):
                        (self._folder / "_".join([node.name, *log.parts[-3:]])).hardlink_to(log)
