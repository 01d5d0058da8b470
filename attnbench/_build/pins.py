"""The upstream commits that are built by default. .gitmodules and the gitlinks follow this file."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Pin:
    name: str  # its folder in submodules/
    url: str
    commit: str
    date: str = ""  # the commit's, for a pin that `env lock --upgrade` moves


TRITON = Pin(
    "triton", "https://github.com/triton-lang/triton.git", "173580104f6b1c182472fe0ad3e11f639fbaa177", "2026-11-08"
)
FLASH_ATTENTION = Pin(
    "flash-attention", "https://github.com/Dao-AILab/flash-attention.git", "ce088ab9ce0fc0434dcd8afa0a791da9fcc3a820"
)
THUNDERKITTENS = Pin(
    "ThunderKittens", "https://github.com/HazyResearch/ThunderKittens.git", "25f7568450b412a1984a4f619fb28373df06fa1b"
)
XFORMERS = Pin(
    "xformers", "https://github.com/facebookresearch/xformers.git", "03b91d7d9ff295ae68a320e2e733dd6c2ef8f342"
)

PINS = (TRITON, FLASH_ATTENTION, THUNDERKITTENS, XFORMERS)
