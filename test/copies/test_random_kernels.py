"""Random kernels of copies, pipelines, roles and wgmma must equal numpy.

For a long search on many cores, run this file with test/ on the path:

    PYTHONPATH=test python test/copies/test_random_kernels.py --count 5000 [--gpu]
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import search
from support.random_copies import Writer

# These programs are not written to be fast.
SLOW = ".*(spill|C75)"


def check(seed, devices, folder):
    writer = Writer(seed)
    path = Path(folder, f"program_{seed}.py")
    path.write_text(f"import tilewright as tw\n\n{writer}")
    function = runpy.run_path(str(path))["program"]
    kernel = tw.kernel(num_warps=writer.warps, cluster_size=writer.blocks)(function)
    compiled, expected = kernel.compile(*writer.arguments(seed)), writer.expected(seed)
    for device in devices:
        arguments = writer.arguments(seed)
        device.run(compiled, writer.blocks, *arguments)
        where = f"on {device} with {writer.blocks} blocks of {writer.warps} warps:\n{writer}"
        np.testing.assert_array_equal(writer.results(arguments), expected, where)


@pytest.mark.filterwarnings(f"ignore:{SLOW}")
# 51 and 441 mark a pipeline multicast that is not, and 1094 replaces a wgmma's operand by a constant.
@pytest.mark.parametrize("seed", [*range(16), 51, 441, 1094])
def test_equals_numpy(seed, device, tmp_path):
    check(seed, [device], tmp_path)


if __name__ == "__main__":
    sys.exit(search.main(check, SLOW))
