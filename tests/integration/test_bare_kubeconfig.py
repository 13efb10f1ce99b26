"""The portable tests need nothing but a kubeconfig, which is all that kind supplies."""

import os
import re
import shutil
import sys
from pathlib import Path

from tests.support import until
from tests.support.kube import capture

ROOT = Path(__file__).parents[2]
# All portable tests take the same `Kube`, so a sample shows it, and the rest need not run twice.
SAMPLE = "tests/integration/test_observing.py"


def test_portable_tests_pass_against_a_cluster_given_only_as_a_kubeconfig(fake, tmp_path):
    kubeconfig = shutil.copy(fake.kubeconfig, tmp_path / "kubeconfig")
    elsewhere = {"KUBECONFIG": "/nonexistent", "BKE_SANDBOX_DIR": str(tmp_path / "no-sandbox")}
    options = ("-m", "portable", f"--kubeconfig={kubeconfig}", f"--basetemp={tmp_path / 'run'}")

    done = capture(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, SAMPLE],
        cwd=ROOT,
        env={name: value for name, value in os.environ.items() if "PYTEST" not in name} | elsewhere,
    )

    assert re.match(r"\d+ passed(, \d+ deselected)? in", done.stdout.splitlines()[-1])
    until(lambda: "watched" in fake.kubectl("get", "events", "-n", "bke-cluster").stdout)
