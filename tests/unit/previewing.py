"""Running the `preview` action, and a patch to run it with."""

import json

import yaml


def preview(unit, options=None, **params):
    answer = unit.action("preview", config=json.dumps(options or {}), **params)
    assert unit.writes == []
    return answer


def patched_speaker(**container):
    pod = {"containers": [{"name": "speaker", **container}]}
    patch = {"kind": "DaemonSet", "metadata": {"name": "speaker"}}
    return {"manifest-patches": yaml.safe_dump({**patch, "spec": {"template": {"spec": pod}}})}
