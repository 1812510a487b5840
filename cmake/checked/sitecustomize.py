"""Runs when the checked build's bin/python starts."""

import os
import sys

# Other programs, such as ptxas, run without the sanitizer. Another Python gets it from bin/python.
os.environ.pop("LD_PRELOAD", None)
sys.executable = os.path.join(os.environ["TILEWRIGHT_BUILD"], "bin", "python")
