"""Pasting the commands that messages offer, into the world in memory."""

import re
import shlex

from bke_operator.api.base import Key
from tests.support.world import World

_KINDS = {"bn": "bkenodes", "bc": "bkeclusters"}


def commands(message: str) -> list[str]:
    return re.findall(r"`((?:kubectl|bke-operator) [^`]+)`", message)


def paste(world: World, command: str) -> None:
    match shlex.split(command):
        case ["kubectl", "annotate", kind, "-n", namespace, "-l", _, *rest]:
            for each in world.server.all(_KINDS[kind]):
                one = [kind, each["metadata"]["name"], "-n", namespace, *rest]
                paste(world, shlex.join(["kubectl", "annotate", *one]))
        case ["kubectl", "annotate", kind, name, "-n", namespace, change, *_]:
            annotation, is_set, value = change.partition("=")
            annotations = {annotation.removesuffix("-"): value if is_set else None}
            if (_KINDS[kind], key := Key(namespace, name)) in world.server.objects:
                world.server.patch(_KINDS[kind], key, {"metadata": {"annotations": annotations}})
        case ["bke-operator", "rollout", "retry" | "resume", name, "-n", namespace]:
            world.steer(Key(namespace, name), retry=True, paused=None)
        case ["bke-operator", "rollout", "skip", name, "-n", namespace, "--worker", worker]:
            skipped = world.server.objects["bkerollouts", Key(namespace, name)]["spec"].get("skip")
            world.steer(Key(namespace, name), skip=sorted({*(skipped or ()), worker}))
        case _:
            raise AssertionError(f"cannot paste {command}")


def follow(world: World, message: str, *wanted: str) -> bool:
    """Paste the command with the first of these words that the message offers, if there is one."""
    offered = (each for word in wanted for each in commands(message) if word in each)
    if command := next(offered, None):
        paste(world, command)
    return bool(command)
