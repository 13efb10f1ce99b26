"""Helm, and our chart."""

from pathlib import Path

from bke_operator.api import names
from bke_operator.sandbox.supply import conda
from bke_operator.sandbox.supply.cache import Cache

CHART = Path(__file__).parents[2] / "charts" / names.OPERATOR


def helm(verb: str, *options: str, chart: Path = CHART) -> list[str]:
    """The command line, for the release that the docs name."""
    prefix = conda.environment(Cache.default(), "helm", "Fetching Helm", "kubernetes-helm")
    source = [] if verb == "uninstall" else [str(chart)]
    release = (names.OPERATOR, *source, f"--namespace={names.SYSTEM_NAMESPACE}")
    return [str(prefix / "bin/helm"), verb, *release, *options]
