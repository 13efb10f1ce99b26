"""The chart gives what `install` gives."""

import json
from dataclasses import asdict

import pytest
import yaml
from pydantic.alias_generators import to_camel

from bke_operator.manifests import Options, in_cluster, monitoring
from tests.support.helm import helm
from tests.support.kube import capture

ODD = '/srv/a b"{{ .x }}: #$(y)'


def template(values, *options, check=True):
    argv = helm("template", "--kube-version=1.34.0", "--values=-", *options)
    return capture(argv, stdin=json.dumps(values), check=check)


def comparable(part):
    """Without Helm's annotations, and in one order."""
    if isinstance(part, dict):
        own = (key for key in part if not (key == "annotations" and "helm.sh/" in str(part[key])))
        return {key: comparable(part[key]) for key in own}
    if isinstance(part, list):
        return sorted(map(comparable, part), key=lambda item: json.dumps(item, sort_keys=True))
    return part


@pytest.mark.parametrize(
    "options",
    [
        Options(),
        Options(image="r.example/o:1", test_mode=True, pull_secret="123", verbosity=2),
        Options(test_mode=True, kwok_image="kwok:1", json_logs=True, bundle_in_image=True),
        Options(autoscale="a/b", autoscaler_image="ca:1", pull_secret="p", bundle_claim="true"),
        Options(bundle_host_path=ODD, proxy="http://p$(X):1", no_proxy="a,$(B)", verbosity=1),
        Options(proxy_secret="proxy", migrate_bke_passwords=True),
    ],
)
def test_each_option_has_the_effect_that_it_has_on_install(options):
    values = {to_camel(name): value for name, value in asdict(options).items()}
    rendered = [obj for obj in yaml.safe_load_all(template(values).stdout) if obj]
    _namespace, *installed = json.loads(json.dumps(in_cluster(options)))
    assert comparable(rendered) == comparable(installed)


@pytest.mark.parametrize(
    ("values", "options", "said"),
    [
        ({}, ["--namespace=default"], "install it with --namespace bke-system"),
        ({"testmode": True}, [], "testmode"),
        ({"proxy": "http://user:pw@proxy"}, [], "proxy"),
        ({"bundleInImage": True, "bundleClaim": "c"}, [], "choose one of"),
        ({"kwokImage": "kwok"}, [], "needs testMode"),
    ],
)
def test_values_that_cannot_work_are_refused(values, options, said):
    refused = template(values, *options, check=False)
    assert refused.returncode and said in refused.stderr


def test_resources_and_placement_are_the_users_to_choose():
    placement = {
        "nodeSelector": {"infra": "true"},
        "tolerations": [{"key": "infra", "operator": "Exists"}],
        "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1}],
        "priorityClassName": "platform",
    }
    rendered = template(placement | {"resources": {"limits": {"memory": "4Gi"}}}).stdout
    [made] = (o for o in yaml.safe_load_all(rendered) if o and o["kind"] == "Deployment")
    pod = made["spec"]["template"]["spec"]
    assert pod.items() >= placement.items() and "kwok" in json.dumps(pod["affinity"])
    assert pod["containers"][0]["resources"] == {
        "requests": {"cpu": "100m", "memory": "128Mi"},
        "limits": {"memory": "4Gi"},
    }


def test_the_network_policy_opens_each_port_to_its_own_peers(fake):
    servers = [{"ipBlock": {"cidr": "192.0.2.0/28"}}]
    wanted = {"networkPolicy": {"enabled": True, "webhookFrom": servers}}
    rendered = template(wanted, "--show-only=templates/network-policy.yaml").stdout
    stored = fake.kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=rendered).stdout
    spec = json.loads(stored)["spec"]
    assert {rule["ports"][0]["port"]: rule.get("from") for rule in spec["ingress"]} == {
        9443: servers,
        8080: None,
        8086: [{"podSelector": {"matchLabels": {"app.kubernetes.io/name": "bke-autoscaler"}}}],
    }
    assert spec["egress"] == [{}]


def test_monitoring_is_installed_on_request_with_the_labels_that_prometheus_selects():
    wanted = {"podMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "p"}}
    only = "--show-only=templates/monitoring.yaml"
    rendered = list(filter(None, yaml.safe_load_all(template({"monitoring": wanted}, only).stdout)))
    assert [obj["metadata"]["labels"].pop("release") for obj in rendered] == ["p"] * 3
    made = monitoring.pod_monitor(), monitoring.prometheus_rule(), monitoring.dashboard_map()
    assert comparable(rendered) == comparable(list(made))
