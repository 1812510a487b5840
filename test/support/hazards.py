"""A brute-force judge of which barriers a kernel needs. It shares nothing with the simulator's checker.

The correct kernel is rewritten to log each thread's shared accesses and barriers, and is run once. For
a deleted barrier, the judge then compares all pairs of accesses to each byte.
"""

import re
from collections import defaultdict
from itertools import combinations
from math import gcd
from typing import NamedTuple

import numpy as np

_BARRIER = re.compile(r"\b(?:bar\.sync\s+0|barrier\.sync(?:\.aligned)?\s+0|bar\.warp\.sync\s+[-\w]+)\s*;")
_ACCESS = re.compile(
    r"(?P<guard>@!?%?\w+\s+)?\b(?P<opcode>(?:ld|st|ldmatrix|stmatrix)\.[\w.:]*shared[\w.:]*)\s[^;]*?"
    r"\[\s*(?P<base>[%\w$]+)\s*(?:\+\s*(?P<offset>-?\d+)\s*)?\][^;]*;"
)
_LOG_ENTRIES = 2048


class _Access(NamedTuple):
    thread: int
    site: int
    writes: bool
    by_whole_warp: bool
    warp_barriers: int  # passed before it


def barriers(ptx):
    """Where each barrier is in the text."""
    return [match.start() for match in _BARRIER.finditer(ptx)]


def without(ptx, position):
    return ptx[:position] + ptx[_BARRIER.match(ptx, position).end() :]


def _logging(ptx):
    """The kernel with one more argument, to which each thread appends (position in the text, address)."""

    def log(match):
        found = match.groupdict()
        guard, address = found.get("guard") or "", f"{found.get('base') or 0}, {found.get('offset') or 0}"
        entry = f"add.u32 log_at, {address}; {guard} st.global.v2.u32 [log], {{{match.start()}, log_at}};"
        return f"{entry} {guard} add.u64 log, log, 8; {match[0]}"

    text = re.sub(f"{_BARRIER.pattern}|{_ACCESS.pattern}", log, ptx)
    start = f"""{{ .reg .b64 log; .reg .b32 log_at; ld.param.u64 log, [log_start]; mov.u32 log_at, %tid.x;
        mad.wide.u32 log, log_at, {8 * _LOG_ENTRIES}, log;"""
    return re.sub(r"(\.entry[^)]*)(\)[^{]*)\{", lambda m: f"{m[1]}, .param .u64 log_start{m[2]}{start}", text)


def _shape(opcode):
    """The bytes at each address, and how many lanes give one."""
    if "matrix" in opcode:
        return 16, 8 * int(re.search(r"\.x(\d)", opcode)[1])
    vector = re.search(r"\.v(\d)", opcode)
    return int(vector[1] if vector else 1) * int(re.search(r"\d+$", opcode)[0]) // 8, 32


def _conflict(a, b):
    if a.thread == b.thread or not (a.writes or b.writes) or (a.writes and a.site == b.site):
        return False
    if a.thread // 32 != b.thread // 32:
        return True
    first = a if a.site < b.site else b
    return a.warp_barriers == b.warp_barriers and not first.by_whole_warp


class Judge:
    """Knows the first block of a kernel whose barriers all threads reach."""

    def __init__(self, job):
        log = np.zeros((32 * job.num_warps, _LOG_ENTRIES, 2), np.uint32)
        job._replace(ptx=_logging(job.ptx), grid=(1, 1, 1), args=[*job.args, log]).simulate()
        self._logs = [entries[entries[:, 0] > 0].tolist() for entries in log]
        self._ptx = job.ptx
        self._opcodes = {match.start(): match["opcode"] for match in _ACCESS.finditer(job.ptx)}
        self._shapes = {site: _shape(opcode) for site, opcode in self._opcodes.items()}

    def has_hazard(self, deleted=None):
        unit = gcd(16, *(size for size, _ in self._shapes.values()))
        places = defaultdict(set)
        for thread, log in enumerate(self._logs):
            block_barriers = warp_barriers = 0
            for site, address in log:
                if site in self._shapes:
                    (size, lanes), opcode = self._shapes[site], self._opcodes[site]
                    access = _Access(thread, site, opcode[:2] == "st", opcode[:3] == "ldm", warp_barriers)
                    for byte in range(address, address + size * (thread % 32 < lanes), unit):
                        places[block_barriers, byte].add(access)
                elif site != deleted:
                    warp_barriers += 1
                    block_barriers += not self._ptx.startswith("bar.warp", site)
        return any(
            _conflict(a, b)
            for accesses in places.values()
            if any(access.writes for access in accesses)
            for a, b in combinations(accesses, 2)
        )
