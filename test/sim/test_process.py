"""The native engine, and the process around it."""

import subprocess
import sys


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)


def test_python_exits_cleanly_while_a_daemon_thread_simulates():
    done = python("""
import threading, time
from tilewright import sim

ENDLESS = ".entry k() { .reg .b32 i; mov.u32 i, 0; start.b32 i, i; again: add.u32 i, i, 1; bra again; }"
started = threading.Event()
options = {"step_limit": 1 << 60, "models": {"start": lambda bits: started.set() or bits}}
threading.Thread(target=sim.run, args=(ENDLESS, 1, []), kwargs=options, daemon=True).start()
started.wait()
time.sleep(0.05)

class SlowToEnd:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

time.kept = SlowToEnd()
""")
    assert (done.returncode, done.stderr) == (0, "")


def test_only_a_simulation_needs_the_engine():
    """On a CPU without AVX2, importing it fails."""
    done = python("""
import sys
sys.modules["tilewright.sim._engine"] = None
from tilewright import distributed, sim
try:
    sim.run(".entry k() { ret; }", 1, [])
except ImportError:
    print("refused")
""")
    assert (done.stdout, done.stderr) == ("refused\n", "")
