"""Just enough of 64-bit little-endian ELF to read a section of a cubin, an hsaco or a shared library."""

from __future__ import annotations

import mmap
import struct

MAGIC = b"\x7fELF\x02\x01"
FILE_HEADER = struct.Struct("<40xQ10xHHH")  # the section table's offset, entry size and length; the names' section
SECTION_HEADER = struct.Struct("<I20xQQ")  # name, offset, size


def sections(image: bytes | mmap.mmap) -> dict[str, slice]:
    """Where each section lies in the image. Empty for any other kind of file."""
    if image[: len(MAGIC)] != MAGIC:
        return {}
    table, entry_size, count, names_index = FILE_HEADER.unpack_from(image)
    headers = [SECTION_HEADER.unpack_from(image, table + index * entry_size) for index in range(count)]
    if not headers:
        return {}
    _, names_start, names_size = headers[names_index]
    names = image[names_start : names_start + names_size]
    return {names[name : names.index(0, name)].decode(): slice(start, start + size) for name, start, size in headers}
