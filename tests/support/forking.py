"""Python programs, forked from a process that has done the second of imports that each needs."""

import multiprocessing
import os
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

from bke_operator.sandbox.local.network import Network

_STREAMS = ("stdin", "stdout", "stderr")
_PRELOADED = (
    "bke_operator.cli.app",
    "bke_operator.admin.board",
    "bke_operator.admin.planning.run",
    "bke_operator.provisioners.ssh.connector",
    __name__,
)

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(list(_PRELOADED))


def run_module(
    argv: Sequence[str], stdin: str, environment: Mapping[str, str], network: Network | None
) -> CompletedProcess[str]:
    """Do what `python -m` does with `argv`, in a process of its own inside `network`."""
    with TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in _STREAMS]
        for file, text in zip(files, (stdin, "", ""), strict=True):
            file.write_text(text)
        process = _forks.Process(target=_main, args=(argv, files, environment, network))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        stdout, stderr = (file.read_text(errors="replace") for file in files[1:])
    return CompletedProcess(argv, process.exitcode, stdout, stderr)


def _main(
    argv: Sequence[str], files: Sequence[Path], environment: Mapping[str, str], net: Network | None
) -> None:
    for number, file in enumerate(files):
        os.dup2(os.open(file, os.O_RDWR), number)
    if net:
        net.move_in()
    os.environ.clear()
    os.environ.update(environment)
    with os.fdopen(0) as sys.stdin:
        sys.argv = list(argv)
        runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
