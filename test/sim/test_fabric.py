"""Fabric operations in plain PTX: what they move, what they report, and how they must end."""

import numpy as np
import pytest

from tilewright import sim

SUFFIX = "shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric.relaxed.sys"
STEPS = {
    "fence": "fence.proxy.async.shared::cta;",
    "send": f"fabric.try_put.async.{SUFFIX}.b128 [endpoint, offset], [data], 16, [bar];",
    "submit": "fabric.submit;",
    "arrive": "mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1;",
    "wait": """again:
        mbarrier.try_wait.parity.phase_type::primary.acquire.cta.shared::cta.b64 over|bad, code, [bar], 0;
        @!over bra again;
        @bad st.global.u32 [out], 1;""",
}
KERNEL = """.entry k(.param .u32 e, .param .u64 o, .param .u64 p) {{
    .shared .align 16 .b8 data[16];  .shared .align 8 .b8 bar[8];
    .reg .b32 endpoint, thread;  .reg .b64 offset, out;  .reg .pred over, bad, other;  .reg .b8 code;
    mov.u32 thread, %tid.x;  setp.ne.u32 other, thread, 0;  @other ret;
    ld.param.u32 endpoint, [e];  ld.param.u64 offset, [o];  ld.param.u64 out, [p];
    mbarrier.init.shared.layout::v1.b64 [bar], 1;
    st.shared.v4.u32 [data], {{1, 2, 3, 4}};
    {}
}}"""


def run(endpoint=5, offset=16, **changes):
    """Endpoint 5 is the first array, and 6 is both. Gives them, and whether a failure was reported."""
    arrays, failed = [np.full(8, 2, np.uint32) for _ in range(2)], np.zeros(1, np.int32)
    rank = sim.Rank(KERNEL.format("\n".join((STEPS | changes).values())), 1, [endpoint, offset, failed], 1)
    sim.run_ranks([rank], endpoints={5: arrays[0], 6: sim.Multicast(arrays)})
    return [array[4:].tolist() for array in arrays], bool(failed[0])


def test_a_put_reaches_one_endpoint():
    assert run() == ([[1, 2, 3, 4], [2] * 4], False)


@pytest.mark.parametrize(("operation", "result"), [("add.u32", [3, 4, 5, 6]), ("max.s32", [2, 2, 3, 4])])
def test_a_multicast_reduction_reaches_every_copy(operation, result):
    send = f"fabric.try_red.async.multimem.{SUFFIX}.{operation} [endpoint, offset], [data], 16, [bar];"
    assert run(6, send=send) == ([result] * 2, False)


def test_an_unknown_endpoint_is_reported_by_the_wait():
    assert run(7) == ([[2] * 4] * 2, True)


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"fence": ""}, sim.RaceError, "proxy fence is missing"),
        ({"submit": ""}, sim.DeadlockError, "never submitted"),
        ({"submit": "", "wait": ""}, sim.DeadlockError, "never submitted"),
        ({"wait": ""}, sim.AccessError, "never flushed"),
        ({"wait": "mbarrier.inval.shared.b64 [bar];"}, sim.AccessError, "never flushed"),
        ({"offset": 8}, sim.AccessError, "misaligned"),
        ({"offset": 32}, sim.AccessError, "16 bytes at byte 32 of endpoint 5, which has 32"),
        ({"endpoint": 6}, sim.AccessError, "endpoint 6 is a multicast one"),
        ({"send": STEPS["send"].replace(", 16,", ", 8,")}, sim.AccessError, "multiple of 16"),
        ({"send": STEPS["send"].replace(".b128", ".counted::bytes.b128")}, sim.UnsupportedError, "counted"),
    ],
)
def test_faults(changes, error, text):
    with pytest.raises(error, match=text):
        run(**changes)


def test_endpoints_are_checked():
    with pytest.raises(sim.LaunchError, match="contiguous arrays or Multicasts"):
        sim.run_ranks([sim.Rank(KERNEL.format(""), 1, [0, 0, None])], endpoints={1: [0]})
