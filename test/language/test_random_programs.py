"""Random programs with random pinned layouts and warp counts must equal numpy.

For a long search on many cores, run this file with test/ on the path:

    PYTHONPATH=test python test/language/test_random_programs.py --count 5000 [--gpu]
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import search
from support.random_programs import Writer


def check(seed, devices, folder):
    writer = Writer(seed)
    path = Path(folder, f"program_{seed}.py")
    path.write_text(f"import tilewright as tw\n\n{writer}")
    function = runpy.run_path(str(path))["program"]
    kernel = tw.kernel(num_warps=writer.warps)(function).compile(*writer.arguments(seed))
    for device in devices:
        arguments = writer.arguments(seed)
        expected = writer.expected(arguments)
        device.run(kernel, 1, *arguments)
        np.testing.assert_array_equal(
            arguments[0], expected, f"on {device} with {writer.warps} warps:{writer}"
        )


@pytest.mark.filterwarnings("ignore:.*spill")
@pytest.mark.parametrize("seed", range(40))
def test_equals_numpy(seed, device, tmp_path):
    check(seed, [device], tmp_path)


if __name__ == "__main__":
    sys.exit(search.main(check, ".*spill"))
