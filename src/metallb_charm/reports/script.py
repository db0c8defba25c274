"""Options as a shell script that runs `juju config`, since Juju 4 refuses `juju config --file`."""

import shlex
from collections.abc import Mapping, Sequence

# Not in /tmp, which Juju's snap cannot read.
_MAKE_FOLDER = """folder=$(mktemp -d juju-config.XXXXXX)\ntrap 'rm -r "$folder"' EXIT"""
_LONGEST_ARGUMENT = 200


def config_script(
    application: str, options: Mapping[str, str | bool], reset: Sequence[str] = ()
) -> str:
    """Return a script that sets and resets these options in one command, and so as one change."""
    files, words = [], ["--reset", ",".join(reset)] if reset else []
    for option, value in options.items():
        text = str(value).lower() if isinstance(value, bool) else value
        # Linux limits an argument to 128 KiB, and Juju takes `@` for the start of a file's name.
        if len(text) > _LONGEST_ARGUMENT or "\n" in text or text.startswith("@"):
            files.append(f'printf %s {shlex.quote(text)} >"$folder/{option}"')
            words.append(f'{option}=@"$folder/{option}"')
        else:
            words.append(shlex.quote(f"{option}={text}"))
    if not words:
        return "echo 'No option has to change'\n"
    command = " \\\n    ".join([f"juju config {shlex.quote(application)}", *words])
    return "\n".join([*(["set -e", _MAKE_FOLDER] if files else []), *files, command, ""])
