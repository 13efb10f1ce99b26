"""Release numbers, and Kubernetes' rules on how far they may differ."""

import re
from functools import lru_cache
from typing import NamedTuple, Self

PATTERN = r"^v?(\d+)\.(\d+)\.(\d+)([-+][0-9A-Za-z.+-]+)?$"
KUBELET_SKEW = 3  # minor releases that a kubelet may be behind the API server


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `v1.34.3`. A vendor's suffix, as in `v1.34.3-of.1`, plays no part in the order."""
        match = re.fullmatch(PATTERN, text.strip())
        if not match:
            raise ValueError(f"{text!r} is not a version such as v1.34.3")
        return cls(int(match[1]), int(match[2]), int(match[3]))

    def __str__(self) -> str:
        return f"v{self.major}.{self.minor}.{self.patch}"


def skew_problem(kubelet: Version, server: Version) -> str | None:
    """Say why a kubelet of this version may not serve this API server, or return None."""
    if kubelet[:2] > server[:2]:
        return f"{kubelet} is newer than the API server ({server})"
    if kubelet.major != server.major or server.minor - kubelet.minor > KUBELET_SKEW:
        return f"{kubelet} is over {KUBELET_SKEW} minor releases behind the API server ({server})"
    return None


def upgrade_problem(version: str, server: str) -> str | None:
    """Say why workers may not be upgraded to this version, or return None."""
    wanted, limit = Version.parse(version), Version.parse(server)
    if wanted > limit:
        return f"{wanted} is newer than the API server ({limit}); upgrade the control plane first"
    return skew_problem(wanted, limit)


def is_version(text: str) -> bool:
    return len(text) <= 128 and bool(re.fullmatch(PATTERN, text))


@lru_cache(maxsize=256)  # a fleet has few versions
def is_below(version: str, other: str) -> bool:
    """Tell whether one version is below the other. It is not unless both are versions."""
    comparable = version != other and is_version(version) and is_version(other)
    return comparable and Version.parse(version) < Version.parse(other)


def is_same_release(version: str, other: str) -> bool:
    """Tell whether both are versions, and of the same release. A vendor's suffix plays no part."""
    return (
        is_version(version) and is_version(other) and Version.parse(version) == Version.parse(other)
    )
