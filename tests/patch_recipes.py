"""The recipes in `docs/patches.md`, and the first lines of a patch for each workload."""

import re

from lab.hooks import CHECKOUT

PAGE = (CHECKOUT / "docs" / "patches.md").read_text()
RECIPES = dict(re.findall(r"```yaml\n# (\w+)\.yaml\n(.*?)```", PAGE, re.DOTALL))
SPEAKER = "kind: DaemonSet\nmetadata: {name: speaker}\n"
CONTROLLER = "kind: Deployment\nmetadata: {name: controller}\n"
