"""How a worker's container runtime is, by its own account. Others may have configured it too."""

import base64
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from bke_operator.api import tables
from bke_operator.provisioners.ssh.settings import containerd

# Without one of these no Pod starts, whatever containerd says.
_VITAL = ("runc", "containerd-shim-runc-v2", "loopback")


@dataclass(frozen=True)
class Runtime:
    """The state of a host's containerd.

    It is all empty for an adopted host whose runtime is not containerd.
    """

    problem: str = ""  # why the kubelet cannot use it
    missing: tuple[str, ...] = ()  # programs that we installed
    config: tables.Table = field(default_factory=dict, repr=False)
    images: frozenset[str] | None = None  # those that may be a pause image, if they are known

    @classmethod
    def parse(cls, output: str) -> Self:
        """Read the lines of runtime.sh."""
        said: dict[str, list[str]] = defaultdict(list)
        for name, value in re.findall(r"^runtime_(\w+)=(.*)", output, re.MULTILINE):
            said[name].append(value)
        config = {}
        with suppress(ValueError):
            config = tables.read_toml(base64.b64decode("".join(said["config"])).decode())
        images = frozenset(said["image"]) if said["listed"] else None
        return cls("".join(said["problem"])[:500].strip(), tuple(said["missing"]), config, images)

    @property
    def obstacle(self) -> str:
        """Why no Pod can start, as far as that is known without trying."""
        if vital := [path for path in self.missing if path.rpartition("/")[2] in _VITAL]:
            return f"{vital[0]} is missing"
        return self.problem

    @property
    def pause_image(self) -> str:
        image = containerd.pause_image_in(self.config)
        return full_name(image) if image else ""

    @property
    def lacks_pause_image(self) -> bool:
        return bool(self.pause_image) and self.images is not None and not self.has(self.pause_image)

    @property
    def has_own_registries(self) -> bool:
        """Whether it has mirrors or logins in config.toml, which `ctr` does not read."""
        paths = tables.leaves(tables.below(self.config, "plugins"))
        return any(path[1:2] == ("registry",) and len(path) > 3 for path in paths)

    def has(self, image: str) -> bool:
        """Tell whether the runtime has this image.

        With both a tag and a digest, containerd stores an image under the digest alone.
        """
        name = full_name(image)
        return bool({name, re.sub(r":[^:/@]+@", "@", name)} & (self.images or set()))


def full_name(image: str) -> str:
    """Spell an image's name as containerd stores it.

    `ctr` does not add Docker Hub or `latest` by itself.
    """
    first, slash, _ = image.partition("/")
    if not slash:
        image = f"docker.io/library/{image}"
    elif not (first == "localhost" or re.search("[.:]", first)):
        image = f"docker.io/{image}"
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
