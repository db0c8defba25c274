"""Random walks on the real control plane, judged after every write of a real hook."""

import os
import random
import signal
import time

import pytest

from lab.juju import Application

from .. import walks
from .helpers import add_service, settled, thing, wait_for_webhook

pytestmark = pytest.mark.slow


class Driver:
    def __init__(self, lab, proxy):
        self.lab, self.proxy, self.read = lab, proxy, lab.api.list
        self.app = Application(lab)
        self.app.provision()
        self.check = lambda moment: None

    def preview(self, options):
        self.app.options = options
        return self.app.action("preview").data

    def hook(self, options, kill_at):
        app, proxy, process = self.app, self.proxy, []

        def after_write():
            self.check(f"write {proxy.writes}")
            if proxy.writes == kill_at:
                os.kill(process[0], signal.SIGKILL)

        app.options, proxy.writes, proxy.after_write = options, 0, after_write
        app.connect_through(proxy.url)
        run = app.hook("config-changed", on_start=process.append)
        app.connect_through("")
        self.check(None)
        return None if proxy.writes == kill_at else (app.status, run.writes)

    def add_fault(self, rng, options):
        """Only for an image that no pod has yet, since the stand-in would stop those too."""
        part = f"{options.get('image-registry', 'nowhere')}/metallb/speaker"
        if part in str(self.read("Pod")):
            return None
        self.lab.kubelet.fail(part, "ImagePullBackOff")
        return part

    def lift_faults(self):
        self.lab.kubelet.recover()

    def pause(self, rng):
        longest = 6 if "bring back" in self.app.status[1] else 1
        time.sleep(rng.choice([0, 0.5]) if rng else longest)


def add_services(lab, services):
    for name, (addresses, (host, *more), is_local, tier) in services.items():
        for other in more:
            pod = thing("Pod", f"{name}-{other}", "apps", spec={"nodeName": other})
            pod["spec"]["containers"] = [{"name": "main", "image": "web"}]
            pod["metadata"]["labels"] = {"run": name}
            lab.api.create(pod)
        notes = {"metallb.universe.tf/allow-shared-ip": "key"} if "shared" in name else {}
        service = add_service(lab, name, on=host, local=is_local, annotations=notes)
        lab.api.patch(service, {"metadata": {"labels": {"tier": tier}}})
        ingress = [{"ip": each} for each in addresses]
        lab.api.patch(service, {"status": {"loadBalancer": {"ingress": ingress}}}, "status")


def take_walk(lab, proxy, seed, steps):
    rng = random.Random(seed)
    lab.add_nodes(*walks.nodes(rng))
    walk = walks.Walk(rng, driver := Driver(lab, proxy))
    driver.hook(walk.settings.as_options(), None)
    lab.add_namespace("apps")
    add_services(lab, walks.services(rng))
    wait_for_webhook(lab)
    driver.check = walk.check
    walk.run(steps)
    return walk


@pytest.fixture
def lab(empty_lab):
    return empty_lab


def test_a_walk_does_no_harm(lab, proxy):
    tally = take_walk(lab, proxy, 1, 4).tally
    assert tally["accepted"] > 1


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 104))
def test_many_walks_end_as_a_fresh_install(lab, proxy, seed):
    walk = take_walk(lab, proxy, seed, 10)
    found = settled(lambda: walks.installed(lab))
    lab.reset()
    lab.add_nodes(*walks.nodes(random.Random(seed)))
    Driver(lab, proxy).hook(walk.settings.as_options(), None)
    assert found == settled(lambda: walks.installed(lab))
