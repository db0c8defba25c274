from lab.api import eventually

from .helpers import HOME, install, speaker


def test_the_controller_makes_a_key_and_pods_can_stay_unready(lab, app):
    install(app)
    key = lab.api.get("Secret", "memberlist", HOME)
    assert key["data"]["secretkey"]

    lab.kubelet.keep_unready("work-1")
    eventually(lambda: speaker(lab)["status"]["numberReady"] == 2, "an unready speaker")
    assert {pod["status"]["phase"] for pod in lab.pods("speaker")} == {"Running"}
    lab.kubelet.recover()
    eventually(lambda: speaker(lab)["status"]["numberReady"] == 3, "its recovery")
