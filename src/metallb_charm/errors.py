"""The ways a reconcile stops short. Each message is one line, written for the operator."""

from typing import NamedTuple


class Invalid(Exception):
    """A value is wrong. The caller knows which option it came from."""


class Blocked(Exception):
    """The operator has to act."""


class ConfigError(Blocked):
    """An option was refused."""

    def __init__(self, option: str, problem: object) -> None:
        super().__init__(f"{option}: {problem}")
        self.option = option


class Waiting(Exception):
    """The obstacle will go away by itself."""


class Hold(NamedTuple):
    """A reason not to write. Guards yield these, so that a preview can show them all."""

    reason: str  # the cause, then "; " and the way forward
    can_force: bool = True
    code: str = "refused"  # stable, for programs and for the record of what was overridden
    option: str = ""  # the one behind the change, where that is known
