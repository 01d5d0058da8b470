"""The user's mirror and certificate settings, which are mostly pip's, in the form that uv and rattler read."""

from __future__ import annotations

import configparser
import os
import sys
from pathlib import Path

import platformdirs

from attnbench._envs.specs import Indexes
from attnbench._errors import InputError

CONDA_MIRROR = "ATTNBENCH_CONDA_MIRROR"


def conda_mirror() -> str:
    """The address below which channels lie; empty for rattler's own."""
    return os.environ.get(CONDA_MIRROR) or os.environ.get("CONDA_CHANNEL_ALIAS", "")


def network_variables() -> dict[str, str]:
    """The caller's variables, with pip's certificates and proxy where no others are set."""
    pip = _pip_settings()
    bundle = pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE", "")
    found = {"SSL_CERT_FILE": os.path.expanduser(bundle)}  # noqa: PTH111 - Path("") would turn into "."
    if "https_proxy" not in os.environ:
        found["HTTPS_PROXY"] = pip.get("proxy", "")
    return {name: value for name, value in found.items() if value} | dict(os.environ)


def uv_variables(indexes: Indexes) -> dict[str, str]:
    """Addresses travel in variables because a command line, with its passwords, is visible to every user."""
    pip, variables = _pip_settings(), network_variables()
    inherited = {
        "UV_DEFAULT_INDEX": "" if "UV_INDEX_URL" in variables else pip.get("index-url", ""),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
    }
    variables = {name: value for name, value in inherited.items() if value} | variables
    if indexes.first:
        # Other sources could outbid it with a newer build for another kind of GPU.
        variables |= {"UV_INDEX": indexes.first, "UV_INDEX_STRATEGY": "first-index"}
        variables.pop("UV_FIND_LINKS", None)
    if indexes.extra:
        variables["UV_EXTRA_INDEX_URL"] = " ".join([*variables.get("UV_EXTRA_INDEX_URL", "").split(), *indexes.extra])
        variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # how pip treats several indexes
    if indexes.find_links:
        variables["UV_FIND_LINKS"] = ",".join(filter(None, [variables.get("UV_FIND_LINKS"), *indexes.find_links]))
    return variables


def attempts(indexes: Indexes) -> list[Indexes]:
    """The main index alone, then with pip's further sources.

    uv asks those first, and rejects a version for good if they hold it only for another Python. That would move pins.
    """
    pip = _pip_settings()
    extra = tuple(filter(_is_there, pip.get("extra-index-url", "").split()))
    links = tuple(filter(_is_there, pip.get("find-links", "").split()))
    if indexes.first or not (extra or links):
        return [indexes]
    return [indexes, Indexes(extra=(*indexes.extra, *extra), find_links=(*indexes.find_links, *links))]


def uv_options() -> list[str]:
    """The settings for which uv has no variable."""
    return ["--no-index"] if _pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on") else []


def _is_there(address: str) -> bool:
    """pip passes over a local source that is missing, where uv would stop."""
    local = address.removeprefix("file://")
    return "://" in local or Path(local).exists()


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_pip_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        where = getattr(error, "source", "pip.conf")
        raise InputError(f"pip's configuration cannot be read: fix {where}.") from error
    items = [item for section in ("global", "install") if parser.has_section(section) for item in parser.items(section)]
    items += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in items}


def _pip_files() -> list[Path]:
    """In pip's order: a later file overrules an earlier one."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system = platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep)
    folders = [*map(Path, system), Path("/etc")]
    if not (chosen and Path(chosen).exists()):
        folders += [Path("~/.pip").expanduser(), platformdirs.user_config_path("pip")]
    return [folder / "pip.conf" for folder in (*folders, Path(sys.prefix))] + ([Path(chosen)] if chosen else [])
