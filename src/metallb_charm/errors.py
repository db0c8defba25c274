"""The ways a reconcile stops short. Each message is one line, written for the operator."""


class Invalid(Exception):
    """A value is wrong. The caller knows which option it came from."""


class Blocked(Exception):
    """The operator has to act."""


class ConfigError(Blocked):
    """An option was refused."""

    def __init__(self, option: str, problem: object) -> None:
        super().__init__(f"{option}: {problem}")


class Waiting(Exception):
    """The obstacle will go away by itself."""
