"""Time that passes only when someone sleeps."""

import heapq
from collections.abc import Callable
from datetime import datetime, timedelta, timezone

_START = datetime(2026, 1, 1, tzinfo=timezone.utc)


class Clock:
    """Stands in for the `time` module."""

    def __init__(self, on_alarm: Callable[[], None]) -> None:
        self._seconds = 0.0
        self._alarms: list[float] = []
        self._on_alarm = on_alarm

    def monotonic(self) -> float:
        """Seconds since the cluster began."""
        return self._seconds

    def sleep(self, seconds: float) -> None:
        """Move on, and stop at every alarm on the way."""
        end = self._seconds + seconds
        while self._alarms and self._alarms[0] <= end:
            self._seconds = heapq.heappop(self._alarms)
            self._on_alarm()
        self._seconds = end

    def has_passed(self, moment: float) -> bool:
        """Whether it is that late. If not, an alarm is set for then."""
        if moment > self._seconds and moment not in self._alarms:
            heapq.heappush(self._alarms, moment)
        return moment <= self._seconds

    def is_older(self, timestamp: str, seconds: float) -> bool:
        """The same, for so long after a timestamp."""
        then = datetime.fromisoformat(timestamp.replace("Z", "+00:00"))
        return self.has_passed((then - _START).total_seconds() + seconds)

    def now(self) -> datetime:
        """The date and time."""
        return _START + timedelta(seconds=self._seconds)

    def timestamp(self, later: float = 0) -> str:
        """The same as Kubernetes writes it."""
        return (self.now() + timedelta(seconds=later)).strftime("%Y-%m-%dT%H:%M:%SZ")
