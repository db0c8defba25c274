"""The exceptions that stop a reconcile. Each message is one line, written for the operator."""


class Obstacle(Exception):
    """A fault and its fix, kept separate so that a status can shorten each."""

    def __init__(self, fault: str, fix: str = "") -> None:
        super().__init__(f"{fault}; {fix}" if fix else fault)
        self.fault, self.fix = fault, fix


class Blocked(Obstacle):
    """The operator has to act."""


class Waiting(Obstacle):
    """The obstacle will go away by itself."""


class ConfigError(Blocked):
    """An option was refused."""

    def __init__(self, option: str, fault: object, fix: str = "") -> None:
        super().__init__(f"{option}: {fault}", fix)
        self.option = option


class Invalid(Obstacle):
    """A value is wrong. The caller knows which option it came from."""

    def at(self, place: str) -> "Invalid":
        """Return a copy whose fault is prefixed with its place in a larger value."""
        return Invalid(f"{place}: {self.fault}", self.fix)

    def as_config_error(self, option: str) -> ConfigError:
        """Return this error as the ConfigError of the named option."""
        return ConfigError(option, self.fault, self.fix)
