"""Small controllers that guard their Pods in the ways that Longhorn and KubeVirt do."""

import base64
import json
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bke_operator.api.base import Object
from bke_operator.kube.resources import DISRUPTION_BUDGETS, PODS
from tests.support.direct import Refused
from tests.support.workers import Fleet, pod_spec, ready_pods

SCRATCH = [{"name": "scratch", "emptyDir": {}}]
_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


@contextmanager
def _reconciling(reconcile: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def loop() -> None:
        while not done.wait(0.2):
            with suppress(Refused):
                reconcile()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(loop)
        try:
            yield
        finally:
            done.set()
    running.result()


def _owned(fleet: Fleet, kind: str, name: str, app: str, spec: Object) -> Object:
    """A Pod of a custom resource. The garbage collector leaves it, since it knows no such kind."""
    pod = fleet.object("Pod", name, spec=spec | {"volumes": SCRATCH})
    owner = {"apiVersion": "guard.test/v1", "kind": kind, "name": app, "uid": app}
    pod["metadata"] |= {"labels": {"app": app}, "ownerReferences": [owner | {"controller": True}]}
    return pod


def _budget(fleet: Fleet, app: str) -> Object:
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}
    return fleet.object("PodDisruptionBudget", app, "policy/v1", spec=spec)


@contextmanager
def longhorn(fleet: Fleet, node: str, user: str) -> Iterator[None]:
    """Keep an instance manager on a Node, with a budget until that is cordoned and `user` gone."""
    lab, name = fleet.lab, "instance-manager"

    def reconcile() -> None:
        if not (found := lab.get("node", node)):
            return
        present = {p["metadata"]["labels"]["app"]: p for p in lab.get("pods", None, fleet.name)}
        is_attached = present.get(user, {}).get("spec", {}).get("nodeName") == node
        if found["spec"].get("unschedulable") and not is_attached:
            lab.send("DELETE", DISRUPTION_BUDGETS.path(fleet.name, name))
        elif not lab.send("GET", DISRUPTION_BUDGETS.path(fleet.name, name)):
            lab.create(_budget(fleet, name))
        if name not in present:
            lab.create(_owned(fleet, "InstanceManager", name, name, pod_spec(nodeName=node)))

    with _reconciling(reconcile):
        yield


@contextmanager
def kubevirt(fleet: Fleet, folder: Path) -> Iterator[None]:
    """Run a virtual machine, which migrates only once its eviction has been refused."""
    lab, asked, spec = fleet.lab, set(), pod_spec(nodeSelector={"fleet": fleet.name})

    def reconcile() -> None:
        present = [pod["metadata"]["name"] for pod in lab.get("pods", None, fleet.name)]
        ready = {pod["metadata"]["name"] for pod in ready_pods(fleet, "vm")}
        if not set(present) - asked:
            lab.create(_owned(fleet, "VirtualMachineInstance", f"vm-{len(asked)}", "vm", spec))
        for source in asked & ready if ready - asked else ():
            lab.send("DELETE", PODS.path(fleet.name, source))

    class Admitter(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            asked.update([] if request.get("dryRun") else [request["name"]])
            status = {"code": 429, "message": "Eviction triggered evacuation of the VMI"}
            review["response"] = {"uid": request["uid"], "allowed": False, "status": status}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

        def log_message(self, *_) -> None:
            return

    with _admitting_evictions(fleet, Admitter, folder), _reconciling(reconcile):
        yield


@contextmanager
def _admitting_evictions(fleet: Fleet, handler: type, folder: Path) -> Iterator[None]:
    certificate, key, tls = folder / "crt", folder / "key", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    request = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    argv = [*request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(argv, check=True, capture_output=True)
    tls.load_cert_chain(certificate, key)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"]}
    webhook = {
        "name": "evictions.guard.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "rules": [rule | {"operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": fleet.name}},
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
    }
    fleet.lab.send("POST", _WEBHOOKS, {"metadata": {"name": fleet.name}, "webhooks": [webhook]})
    threading.Thread(target=server.serve_forever).start()
    try:
        yield
    finally:
        fleet.lab.send("DELETE", f"{_WEBHOOKS}/{fleet.name}")
        server.shutdown()
        server.server_close()
