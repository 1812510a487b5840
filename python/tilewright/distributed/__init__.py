"""Kernels that span GPUs: teams, barriers inside a kernel, and all-reduce. See docs/distributed.md.

torch is imported only when a team is made on a GPU.
"""

from tilewright.distributed._all_reduce import all_reduce, default_team, simulate_all_reduce
from tilewright.distributed._endpoints import Endpoints
from tilewright.distributed._gpu import LocalTeam, TorchTeam
from tilewright.distributed._memory import Failure, TeamError
from tilewright.distributed._simulated import SimulatedTeam
from tilewright.distributed._team import PerRank, Symmetric, Team
from tilewright.language._collective.peers import Peers
from tilewright.language._collective.team import Barrier, Member

__all__ = [
    "Barrier",
    "Endpoints",
    "Failure",
    "LocalTeam",
    "Member",
    "Peers",
    "PerRank",
    "SimulatedTeam",
    "Symmetric",
    "Team",
    "TeamError",
    "TorchTeam",
    "all_reduce",
    "default_team",
    "simulate_all_reduce",
]
