"""What the text of one option gives: a layer of placement, or a refusal."""

import textwrap

import pytest

from metallb_charm import config
from metallb_charm.errors import ConfigError

from ..samples import rendered

EDITORS = [
    lambda text: text,
    lambda text: "\ufeff" + text,
    lambda text: f"```yaml\n{text}\n```\n",
    lambda text: text.replace("\n", "\r\n") + "\r\n",
    lambda text: f"\n\n{text}\n\n\n",
    lambda text: f"# a comment: it's [here]\n{text}  # and = here\n",
    lambda text: textwrap.indent(text + "\n", "    "),
]


def layer(option, text):
    """What an option gives, which must be the same however an editor saved it."""
    role = "speaker" if option.startswith("speaker") else "controller"
    first, *others = (config.parse({option: edit(text)}).layers[role] for edit in EDITORS)
    assert all(other == first for other in others)
    return first[0] if first else None


def refusal(option, text):
    with pytest.raises(ConfigError) as caught:
        rendered({option: text})
    message = str(caught.value)
    assert message.startswith(f"{option}: ")
    assert message.isprintable()
    return message
