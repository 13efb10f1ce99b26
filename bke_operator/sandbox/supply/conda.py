"""Programs from conda-forge, installed by a library so that the user needs no conda tool."""

import asyncio
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.sandbox.supply.cache import Cache

CHANNEL = "conda-forge"


def environment(cache: Cache, name: str, title: str, *specs: str) -> Path:
    """Return a prefix that holds the packages `specs` and their libraries."""
    return cache.entry(name, title, lambda prefix: asyncio.run(_install(cache, prefix, specs)))


async def _install(cache: Cache, prefix: Path, specs: tuple[str, ...]) -> None:
    import rattler  # slow to import, and a warm cache never needs it

    downloads = cache.root / "conda"
    try:
        cache.progress.detail("reading the package index")
        records = await rattler.solve(
            [CHANNEL],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        cache.progress.detail(f"{len(records)} packages, {megabytes:.0f} MB")
        await rattler.install(
            records,
            prefix,
            cache_dir=downloads / "packages",
            execute_link_scripts=False,
            show_progress=False,
        )
    except Exception as error:  # rattler's exceptions have no common base
        raise Error(
            f"cannot install {', '.join(specs)} from {CHANNEL}: {error}\n"
            "Check the network, then try again: what was downloaded is kept."
        ) from error
