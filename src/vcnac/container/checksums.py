"""Every part of a .vcn file ends in a CRC-32."""

import zlib

CHECKSUM_BYTES = 4


def sealed(data: bytes, seed: int = 0) -> bytes:
    return data + zlib.crc32(data, seed).to_bytes(CHECKSUM_BYTES, "little")


def is_intact(part: bytes, seed: int = 0) -> bool:
    return part == sealed(part[:-CHECKSUM_BYTES], seed)
