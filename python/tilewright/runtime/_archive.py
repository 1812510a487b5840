"""The file that `Kernel.save` writes. It holds data only, and reading it runs nothing.

Little-endian, in order: the 8 bytes `TWKERNEL`; the format's version (4 bytes); the lengths of the next two
parts (8 bytes each); a JSON object; the cubin; and the SHA-256 of all that went before. The digest finds
damage. It does not prove who wrote the file.
"""

import hashlib
import json
import struct
from collections.abc import Mapping
from typing import Any

from tilewright.runtime._ptxas import Binary
from tilewright.runtime._signature import require, typed

VERSION = 1
LARGEST_FILE = 256 << 20

_MAGIC = b"TWKERNEL"
_HEAD = struct.Struct("<8sIQQ")
_DIGEST_BYTES = 32


def pack(ptx: str, info: Mapping[str, Any], binary: Binary | None) -> bytes:
    """Serialises a kernel. Without a binary, the PTX is assembled when the loaded kernel needs that."""
    report = binary and {
        "registers": binary.registers,
        "spill_bytes": binary.spill_bytes,
        "warnings": binary.warnings,
        "release": binary.release,
        "is_widening_checked": binary.is_widening_checked,
    }
    text = json.dumps({"info": info, "ptx": ptx, "ptxas": report}, sort_keys=True).encode()
    cubin = binary.cubin if binary else b""
    body = _HEAD.pack(_MAGIC, VERSION, len(text), len(cubin)) + text + cubin
    return body + hashlib.sha256(body).digest()


def _integer(text: str) -> int:
    require(abs(number := int(text)) < 2**64, "a number has more than 64 bits")
    return number


def unpack(data: bytes) -> tuple[str, dict[str, Any], Binary | None]:
    """The inverse of `pack`. Raises ValueError, with the cause and the remedy, for any other data."""
    if not data or not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise ValueError("it is not a saved kernel; Kernel.save writes one, and tw.compile reads IR")
    if len(data) < _HEAD.size:
        raise ValueError(f"it is truncated to {len(data)} bytes; save the kernel again")
    _, version, text_bytes, cubin_bytes = _HEAD.unpack_from(data)
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, newer than the version {VERSION} that this Tilewright reads; "
            "upgrade Tilewright"
        )
    text_end = _HEAD.size + text_bytes
    end = text_end + cubin_bytes
    if len(data) < end + _DIGEST_BYTES:
        raise ValueError(
            f"it is truncated to {len(data)} of {end + _DIGEST_BYTES} bytes; save the kernel again"
        )
    if data[end:] != hashlib.sha256(data[:end]).digest():
        raise ValueError("it was altered or damaged, for its checksum is wrong; save the kernel again")
    record = json.loads(data[_HEAD.size : text_end], parse_int=_integer)
    binary = None
    if report := record["ptxas"]:
        binary = Binary(
            data[text_end:end],
            typed(report["registers"], int, "the register count"),
            typed(report["spill_bytes"], int, "the spill count"),
            tuple(typed(message, str, "a warning") for message in report["warnings"]),
            tuple(typed(number, int, "the release of ptxas") for number in report.get("release", ())),
            typed(report.get("is_widening_checked", False), bool, "the mark of a checked cubin"),
        )
    return typed(record["ptx"], str, "the PTX"), typed(record["info"], dict, "the description"), binary
