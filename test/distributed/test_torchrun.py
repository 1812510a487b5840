"""Teams on torch.distributed. With several GPUs, this also checks multimem and compares with NCCL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu
TESTS = Path(__file__).parents[1]


def torchrun(processes, backend, folder, **settings):
    """The processes meet through files and the loopback interface, and open no other port."""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        **settings,
    }
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/agent"]
    command += ["--local-addr=127.0.0.1", "-m", "support.team_worker", str(folder), backend]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as agent:
        try:
            output = agent.communicate(timeout=240)[0]
        finally:
            agent.terminate()  # On this signal torchrun ends its workers.
    print(output)
    assert agent.returncode == 0
    assert all(f"rank {rank} of {processes} passed" in output for rank in range(processes))


def test_one_process(tmp_path):
    torchrun(1, "nccl", tmp_path)


def test_two_processes_on_one_gpu(tmp_path):
    # NCCL refuses to share a GPU, and symmetric memory does so only when asked.
    torchrun(2, "gloo", tmp_path, TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES="1")


def test_all_gpus(tmp_path):
    import torch

    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    torchrun(torch.cuda.device_count(), "nccl", tmp_path)
