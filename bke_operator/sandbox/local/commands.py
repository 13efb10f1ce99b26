"""Running short commands, with failures that say what the command printed."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from bke_operator.api.errors import Error

Argv = Sequence[str | Path]

FILES = Path(__file__).parents[1] / "files"
# An ordinary user's PATH leaves these out on Debian, and so does root's after a plain `su`.
ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/sbin"


def find_tool(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:{ADMIN_PATH}")


def tool(name: str, package: str) -> str:
    """Return the path of a system program that the sandbox cannot do without."""
    if path := find_tool(name):
        return path
    raise Error(f"the sandbox needs {name}: run `apt-get install {package}`, or `make setup`")


def run(
    argv: Argv,
    *,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Run a command to its end and return its standard output."""
    done = subprocess.run(
        argv, input=stdin, env=env, cwd=cwd, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise failure(argv, done.returncode, done.stdout + done.stderr)
    return done.stdout


def failure(argv: Argv, status: int, output: str) -> Error:
    command = shlex.join(map(str, argv))[:400]
    return Error(f"`{command}` ended with status {status}:\n{tail(output)}")


def tail(text: str, lines: int = 20) -> str:
    return "\n".join(text.splitlines()[-lines:])
