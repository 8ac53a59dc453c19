"""Installs conda-forge's micromamba into the given folder, with PyPI's py-rattler."""

import asyncio
import sys

import rattler


async def fetch(prefix: str) -> None:
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["micromamba"], virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(fetch(sys.argv[1]))
