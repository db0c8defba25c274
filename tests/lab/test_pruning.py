"""The model of what a CRD prunes, against the API server."""

import copy

from lab.api import eventually
from metallb_charm.kube import crds

from ..samples import resource
from .helpers import HOME, admit, assert_held, install, thing

TEXT, ANY = {"type": "string"}, {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def record(**fields):
    return {"type": "object", "properties": fields}


def crd(spec):
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": record(spec=spec)}
    names = {"kind": "Sample", "plural": "samples"}
    given = {"group": "example.com", "scope": "Cluster", "names": names, "versions": [version]}
    return thing(
        "CustomResourceDefinition", "samples.example.com", "", "apiextensions.k8s.io/v1", spec=given
    )


def paths(value, prefix):
    for item in value if isinstance(value, list) else ():
        yield from paths(item, prefix)
    for name, item in value.items() if isinstance(value, dict) else ():
        yield from (f"{prefix}.{name}", *paths(item, f"{prefix}.{name}"))


def test_the_predicted_fields_are_those_that_are_pruned(empty_lab):
    api, path = empty_lab.api, "/apis/example.com/v1/samples"
    spec = {"text": "a", "list": [{"x": "1", "y": "2"}], "map": {"k": {"x": "1", "y": "2"}}}
    sample = thing("Sample", "one", "", "example.com/v1", spec=spec)
    api.apply(crd(ANY))
    eventually(lambda: api.http.post(path, json=sample).is_success, "the CRD")

    def stored():
        return set(paths(api.call("GET", f"{path}/one")["spec"], "spec"))

    only_x = record(x=TEXT)
    for schema, lost in [
        (record(text=TEXT, list={"type": "array", "items": only_x}, map=ANY), {"spec.list.y"}),
        (ANY | record(map={"type": "object", "additionalProperties": only_x}), {"spec.map.k.y"}),
        (record(list={"type": "array", "items": ANY}, map=ANY), {"spec.text"}),
        (ANY, set()),
    ]:
        assert crds.pruned_fields(sample, crd(ANY), crd(schema)) == lost
        api.apply(crd(schema))
        eventually(lambda lost=lost: stored() == set(paths(spec, "spec")) - lost, f"{lost} to go")


def test_a_newer_crd_with_a_field_in_use_is_not_written_back(lab, app):
    install(app)
    newer = copy.deepcopy(lab.api.get("CustomResourceDefinition", "bgpadvertisements.metallb.io"))
    schema = newer["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"]["properties"]["asPathPrepend"] = {"type": "integer"}
    lab.api.patch(newer, {"spec": newer["spec"]})
    theirs = resource("BGPAdvertisement", "theirs", asPathPrepend=2)
    eventually(lambda: "asPathPrepend" in admit(lab, theirs)["spec"], "the new schema")

    def has_field():
        return "asPathPrepend" in lab.api.get("BGPAdvertisement", "theirs", HOME)["spec"]

    assert_held(app, app.hook(), "spec.asPathPrepend", "manifest-override")
    assert has_field()
    app.action("reconcile", force=True)
    eventually(lambda: not has_field(), "the field to be pruned")
