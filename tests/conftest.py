"""Fixtures that hand out sandboxes.

Under xdist each worker has sandboxes of its own, so tests share a lab only one after another.
"""

import gc
import os
import re
import shutil
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from bke_operator.api.errors import Error
from bke_operator.sandbox import lifecycle
from bke_operator.sandbox.local.commands import tail
from bke_operator.sandbox.settings import (
    DEFAULT_VERSION,
    KUBERNETES_VERSIONS,
    Settings,
    checked_version,
)
from bke_operator.sandbox.supply import systems
from bke_operator.sandbox.supply.cache import Cache
from tests.support import Kube, Lab, durations
from tests.support.workers import Fleet

SHARED = ("fake", "real")
LOG_LINES = 80
# An idle operator logs these every second, which would push all else out of a report.
ROUTINE = re.compile(r"^.*\] (GET \S+|PUT \S+/leases/bke-operator): 200\n", re.MULTILINE)

running: list[Lab] = []
downloaded: set[Settings] = set()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--kubeconfig",
        type=Path,
        help="run the portable tests against this cluster; it must have a client certificate",
    )
    parser.addoption(
        "--kubernetes-version",
        default=DEFAULT_VERSION,
        help="the release of every sandbox whose test asks for none",
    )
    parser.addoption(
        "--backward", action="store_true", help="turn the order round, to find tests that need it"
    )
    parser.addoption(
        "--record-durations", action="store_true", help="rewrite tests/durations.json from this run"
    )
    parser.addoption("--kvm", action="store_true", help="run virtual hosts with KVM")
    parser.addoption(
        "--kwok", action="store_true", help="serve `fake` by the kwok on PATH, not the simulator"
    )


def pytest_configure(config: pytest.Config) -> None:
    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--record-durations") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(durations.Recorder())


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if "real" in _fixtures(item) or item.get_closest_marker("vm"):
            item.add_marker(pytest.mark.hosts)
    _put_in_order(items)
    if config.getoption("--backward"):
        items.reverse()


def pytest_collection_finish() -> None:
    gc.freeze()  # as the operator does: the tests in memory would spend a tenth of their time there
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # around pytest-timeout's
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Download what a test needs before its time limit runs."""
    needed = set() if item.config.getoption("--kubeconfig") else set(_needs(item)) - downloaded
    downloaded.update(needed)
    with ThreadPoolExecutor(1) as thread:
        if any(each.shared_kernel for each in needed):  # the slowest, so it goes side by side
            thread.submit(systems.container_root, Cache.default())
        for settings in needed:
            with suppress(Error):  # the test will try again, and report it
                lifecycle.download(Cache.default(), settings)
    return (yield)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("hosts"):
        _require_root()
    portable = item.get_closest_marker("portable")
    if item.config.getoption("--kubeconfig") and "fake" in _fixtures(item) and not portable:
        pytest.skip("needs a sandbox, and --kubeconfig gives only a cluster")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Show the end of the operator's log with a failure."""
    report = yield
    if report.failed and _uses_a_lab(item):
        used = [value for value in getattr(item, "funcargs", {}).values() if value in running]
        for lab in used or running:
            logs = sorted(lab.sandbox.deployment.operator().folder.glob("*.log"))
            for name in (
                log.stem for log in logs if log.stem.startswith(("operator", "simulator"))
            ):
                title = f"{name} in {lab.directory.name}"
                report.sections.append((title, tail(ROUTINE.sub("", lab.log(name)), LOG_LINES)))
    return report


@pytest.fixture(scope="session")
def fake(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Kube]:
    """A shared `Lab` in test mode. With `--kubeconfig`, a `Kube` over that cluster alone."""
    if kubeconfig := request.config.getoption("--kubeconfig"):
        if not kubeconfig.is_file():
            pytest.fail(f"--kubeconfig {kubeconfig}: no such file", pytrace=False)
        yield Kube(kubeconfig.resolve())
        return
    kwok = _kwok() if request.config.getoption("--kwok") else None
    settings = Settings(kubernetes_version=_version(request.config), kwok=kwok)
    with _lab(tmp_path_factory.mktemp("fake"), settings) as lab:
        yield lab


@pytest.fixture(scope="session")
def start_real(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Callable[[], AbstractContextManager[Lab]]:
    """For `real`, which does not last the session: an idle lab costs a tenth of a core."""
    return lambda: _lab(tmp_path_factory.mktemp("real"), Settings(True, _version(pytestconfig)))


@pytest.fixture
def fake_cluster(fake: Kube) -> Iterator[Fleet]:
    """A namespace and BKECluster of this test's own, in test mode."""
    with Fleet.of(fake) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def make_lab(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Lab]]:
    """Makes private labs, which last until the module ends."""

    def make(
        hosts: int = 0,
        *,
        real_hosts: bool = False,
        virtual: bool = False,
        kubernetes_version: str = _version(pytestconfig),
        audit: bool = False,
        kwok: bool = False,
        flavor: str = "kubeadm",
        two_api_servers: bool = False,
        metrics: bool = False,
        feature_gates: str = "",
        operator: bool = True,
        operator_args: Sequence[str] = (),
    ) -> Lab:
        """Test mode, unless there are `hosts` to boot now or `real_hosts` to boot on demand.

        `audit` turns on `Lab.writes`. Without `operator`, the cluster is empty.
        """
        settings = Settings(
            real_hosts or virtual or hosts > 0,
            checked_version(kubernetes_version),
            _kwok() if kwok else None,
            audit,
            virtual=virtual,
            kvm=virtual and pytestconfig.getoption("--kvm"),
            flavor=flavor,
            two_api_servers=two_api_servers,
            metrics=metrics,
            feature_gates=feature_gates,
        )
        args = operator_args if operator else None
        return labs.enter_context(_lab(tmp_path_factory.mktemp("lab"), settings, hosts, args))

    with ExitStack() as labs:
        yield make


@pytest.fixture(autouse=True)
def _tidy_labs(request: pytest.FixtureRequest) -> Iterator[None]:
    """After each test, take back its fresh hosts, and restart what it stopped in a shared lab."""
    with ExitStack() as afterwards:
        for name in SHARED:
            if name in request.fixturenames and (lab := request.getfixturevalue(name)) in running:
                afterwards.enter_context(lab.restoring_processes())
        for lab in running:
            afterwards.enter_context(lab.lending_hosts())
        yield


@contextmanager
def _lab(
    directory: Path, settings: Settings, hosts: int = 0, operator_args: Sequence[str] | None = ()
) -> Iterator[Lab]:
    if settings.real_hosts:
        _require_root()
    with Lab.running(directory, settings, hosts, operator_args) as lab:
        running.append(lab)
        try:
            yield lab
        finally:
            running.remove(lab)


def _put_in_order(items: list[pytest.Item]) -> None:
    """Put the longest files first, and those with labs of their own before a shared one idles."""
    seconds = durations.recorded()
    private = {item.path for item in items if "make_lab" in _fixtures(item)}

    def place(item: pytest.Item) -> tuple[bool, bool, int]:
        is_e2e = item.path.parent.name == "e2e"  # they share `real`, and the rest share `fake`
        return not is_e2e, item.path not in private, -seconds[durations.file_of(item)]

    items.sort(key=place)
    # One worker waits for the downloads of the first file. The others have unit tests meanwhile.
    first = items[0].path if items else None
    items.sort(key=lambda item: (item.path != first, "unit" not in item.path.parts[-3:]))


def _require_root() -> None:
    if os.geteuid() == 0:
        return
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail("real hosts need root, and with CI=true no test is skipped", pytrace=False)
    pytest.skip("real hosts need root: run `sudo make test` to include this test")


def _version(config: pytest.Config) -> str:
    return checked_version(config.getoption("--kubernetes-version"))


def _needs(item: pytest.Item) -> Iterator[Settings]:
    """The sandboxes that a test may start."""
    hosts = os.geteuid() == 0 and bool(item.get_closest_marker("hosts"))
    if not (hosts or _uses_a_lab(item)):
        return
    versions = [_version(item.config)]
    if current := item.get_closest_marker("current"):
        versions = list(map(checked_version, current.args))
    elif "make_lab" in _fixtures(item) and not item.get_closest_marker("vm"):
        versions += [KUBERNETES_VERSIONS[0], DEFAULT_VERSION]
    virtual = hosts and bool(item.get_closest_marker("vm"))
    yield from (Settings(hosts, version, virtual=virtual) for version in versions)


def _kwok() -> str:
    if not (path := shutil.which("kwok")):
        pytest.fail("there is no kwok on PATH", pytrace=False)
    return os.path.realpath(path)


def _fixtures(item: pytest.Item) -> Sequence[str]:
    return getattr(item, "fixturenames", ())


def _uses_a_lab(item: pytest.Item) -> bool:
    return bool({*SHARED, "make_lab"} & set(_fixtures(item)))
