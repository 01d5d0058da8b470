"""The script behind conda_lock: one JSON request on stdin, its answer on stdout."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler import exceptions

_BAD_REQUEST = (exceptions.SolverError, exceptions.InvalidMatchSpecError, exceptions.InvalidChannelError)
_FAILED = (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError, exceptions.FetchRepoDataError)


def _channel(name: str, mirror: str) -> rattler.Channel:
    return rattler.Channel(f"{mirror.rstrip('/')}/{name}" if mirror and "://" not in name else name)


async def _solve(request: dict[str, Any]) -> dict[str, str]:
    channels = {name: _channel(name, request["mirror"]) for name in request["channels"]}
    records = await rattler.solve(
        list(channels.values()),
        request["packages"],
        gateway=rattler.Gateway(cache_dir=Path(request["cache"], "repodata")),
        platforms=["linux-64", "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in request["virtual"].items()
        ],
        channel_priority=rattler.ChannelPriority.Disabled,  # as conda's default, it lets a later channel fill gaps
    )
    names = {channel.base_url.rstrip("/"): name.rstrip("/") for name, channel in channels.items()}
    files = {}
    for record in records:
        address, subdir, _ = record.url.rsplit("/", 2)
        files[f"{names.get(address, address)}/{subdir}/{record.file_name}"] = (record.sha256 or b"").hex()
    return files


def _record(path: str, sha256: str, mirror: str) -> rattler.RepoDataRecord:
    channel, subdir, file_name = path.rsplit("/", 2)
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
    address = _channel(channel, mirror).base_url.rstrip("/")
    return rattler.RepoDataRecord(package, file_name, f"{address}/{subdir}/{file_name}", address)


async def _install(request: dict[str, Any]) -> None:
    records = [_record(path, sha256, request["mirror"]) for path, sha256 in request["files"].items()]
    await rattler.install(records, request["prefix"], cache_dir=Path(request["cache"], "pkgs"), show_progress=False)


def main() -> int:
    request = json.load(sys.stdin)
    try:
        print(json.dumps(asyncio.run(_install(request) if "files" in request else _solve(request))), flush=True)
    except (*_BAD_REQUEST, *_FAILED) as error:
        print(error, file=sys.stderr, flush=True)
        return 2 if isinstance(error, _BAD_REQUEST) else 3
    return 0


if __name__ == "__main__":
    os._exit(main())  # rattler's threads may still call into Python while it shuts down, and crash it
