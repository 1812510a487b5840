"""Fits the weights of the model by which tw.ops.gemm chooses its plan.

    python benchmarks/gemm_model.py measure TIMES [--count 200] [--plans 30] [--seed 100]
    python benchmarks/gemm_model.py fit TIMES [TIMES ...]

`measure` needs a GPU. On random shapes it times cuBLAS, the plans that the model likes best and a few others,
and appends a line for each shape to TIMES. `fit` needs none. It prints the weights, to replace `FITTED` in
ops/_products/model.py, and how far the model's choice is from the best plan, also on shapes that it left out.
"""

import argparse
import dataclasses
import itertools
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from products import Operands, Shape, random_shapes
from timing import card, gpu_seconds, in_processes, print_table

import tilewright as tw
from tilewright.ops._products.choice import candidates, plans_for
from tilewright.ops._products.config import Config
from tilewright.ops._products.epilogue_steps import Fused
from tilewright.ops._products.kernel import kernel_for
from tilewright.ops._products.model import FITTED, Weights, Work, cycles, work_of
from tilewright.ops._products.plan import Loading, Plan, Problem
from tilewright.ops._products.shares import Division, workspace_floats

MULTIPROCESSORS, CYCLES_A_SECOND = 132, 1.755e9


def problem_of(shape: Shape) -> Problem:
    m, n, k, a_transposed, b_transposed = shape
    a = Loading(True, a_transposed, (m if a_transposed else k) % 16 > 0)
    b = Loading(True, not b_transposed, (k if b_transposed else n) % 16 > 0)
    return Problem(1, m, n, k, 2, 2, a, b, False, MULTIPROCESSORS)


def plans_to_time(shape: Shape, configs: Iterable[Config], count: int) -> list[Plan]:
    """The model learns its mistakes only from plans that it dislikes, so a fifth are drawn from those."""
    problem = problem_of(shape)
    plans = [plan for config in configs for plan in plans_for(problem, config)]
    plans.sort(key=lambda plan: cycles(work_of(problem, plan)))
    best, others = plans[: count - count // 5], plans[count - count // 5 : 4 * count]
    return best + random.Random(str(shape)).sample(others, min(count // 5, len(others)))


def compiled(kind: tuple[Config, bool, bool]) -> tw.Kernel:
    config, *flags = kind
    x = np.zeros((64, 64), ml_dtypes.bfloat16)
    a, b = (x.T if is_transposed else x for is_transposed in flags)
    return kernel_for(config).compile(a, b, x, Fused("", ()), None, Division())


def time_plans(
    shape: Shape, plans: list[Plan], kernels: dict[Any, tw.Kernel], pool: Operands
) -> dict[str, Any]:
    """Checks each plan against cuBLAS, and returns the shape's line."""
    import torch

    pairs = pool.rotation(shape)
    expected, turns = torch.mm(*pairs[0]), itertools.cycle(pairs)
    out = torch.empty_like(expected)
    workspace = torch.empty(max(workspace_floats(*plan[:2]) for plan in plans), device="cuda")
    calls = [lambda a, b: torch.mm(a, b, out=out)]
    for config, blocks, division in plans:
        launch = kernels[config, *shape[3:]][blocks]
        calls.append(lambda a, b, launch=launch, division=division: launch(a, b, out, workspace, *division))
        out.zero_()
        calls[-1](*pairs[0])
        if not torch.dist(out, expected) < 0.01 * expected.norm():
            raise SystemExit(f"{config} with {division} is wrong on {shape}")
    contenders = {number: lambda call=call: call(*next(turns)) for number, call in enumerate(calls)}
    peer, *seconds = gpu_seconds(contenders, rounds=3, calls=6).values()
    described = [[dataclasses.asdict(plan.config), plan.blocks, plan.division[:3]] for plan in plans]
    return {"shape": shape, "cublas": peer, "plans": described, "seconds": seconds}


def measure(options: argparse.Namespace) -> None:
    shapes = itertools.islice(random_shapes(options.seed, least=256, steps=(64, 64, 64, 8)), options.count)
    plans = {shape: plans_to_time(shape, candidates(problem_of(shape)), options.plans) for shape in shapes}
    kinds = list({(plan.config, *shape[3:]) for shape in plans for plan in plans[shape]})
    kernels = dict(zip(kinds, in_processes(compiled, kinds), strict=True))
    print(card(), f"; {len(kinds)} kernels", sep="")
    pool = Operands()
    with options.times[0].open("a") as file:
        for shape in plans:
            print(json.dumps(time_plans(shape, plans[shape], kernels, pool)), file=file, flush=True)


class Times:
    """The lines as tensors, with a row for each shape. A row is padded with its last plan."""

    def __init__(self, lines: list[dict[str, Any]]) -> None:
        import torch

        most, counts, seconds = max(len(line["plans"]) for line in lines), [], []
        for line in lines:
            problem, padding = problem_of(Shape(*line["shape"])), most - len(line["plans"])
            own = [
                work_of(
                    problem,
                    Plan(
                        Config(**{**config, "cluster": tuple(config["cluster"])}), blocks, Division(*division)
                    ),
                )
                for config, blocks, division in line["plans"]
            ]
            counts.append(own + own[-1:] * padding)
            seconds.append(line["seconds"] + line["seconds"][-1:] * padding)
        self.work = Work(*torch.from_numpy(np.array(counts, float)).permute(2, 0, 1).contiguous())
        self.logs = torch.tensor(seconds, dtype=torch.float64).log()
        self.peers = torch.tensor([line["cublas"] for line in lines]).log()
        self.losses = self.logs - self.logs.amin(1, keepdim=True)
        self.is_real = torch.arange(most) < torch.tensor([[len(line["plans"])] for line in lines])

    def estimates(self, weights: Weights) -> Any:
        return (cycles(self.work, weights) / CYCLES_A_SECOND).log()

    def misfit(self, weights: Weights) -> Any:
        """Errors count mostly within a shape, and among its faster plans. A wrong choice counts too."""
        import torch

        estimates = self.estimates(weights)
        shares = self.is_real / (1 + (self.losses / 0.25) ** 2)
        shares = shares / shares.sum(1, keepdim=True)
        errors = estimates - self.logs
        errors = errors - 0.8 * (shares * errors).sum(1, keepdim=True)
        choices = torch.softmax((-estimates / 0.02).masked_fill(~self.is_real, -torch.inf), 1)
        return (shares * (errors**2 + 0.02**2).sqrt() + choices * self.losses.clamp(max=0.3)).sum(1).mean()

    def summary(self, weights: Weights) -> list[Any]:
        chosen = self.estimates(weights).argmin(1, keepdim=True)
        losses, speeds = self.losses.gather(1, chosen), self.peers - self.logs.gather(1, chosen)[:, 0]
        return [
            len(losses),
            *(float(x.exp()) for x in (losses.mean(), losses.max(), speeds.mean(), speeds.min())),
        ]


def fitted(times: Times, start: Weights = FITTED) -> Weights:
    """A weight that the times say nothing about stays where it was."""
    import torch

    first = torch.tensor(start, dtype=torch.float64)
    changes = torch.zeros_like(first, requires_grad=True)
    optimiser = torch.optim.LBFGS([changes], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Any:
        optimiser.zero_grad()
        value = times.misfit(Weights(*first * changes.exp())) + 1e-4 * changes.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return Weights(*(float(f"{x:.3g}") for x in first * changes.detach().exp()))


def fit(options: argparse.Namespace) -> None:
    lines = [json.loads(line) for path in options.times for line in path.read_text().splitlines()]
    every, weights = Times(lines), fitted(Times(lines))
    without = fitted(Times([line for number, line in enumerate(lines) if number % 5]))
    print_table(
        ["Weights", "Shapes", "Time over the best plan's", "Most", "Speed over cuBLAS", "Least"],
        [
            ["Present", *every.summary(FITTED)],
            ["New", *every.summary(weights)],
            ["New, on a fifth that the fit left out", *Times(lines[::5]).summary(without)],
        ],
    )
    print(f"FITTED = {weights}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("times", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=200, help="the shapes to measure")
    parser.add_argument("--plans", type=int, default=30, help="for each of them")
    parser.add_argument("--seed", type=int, default=100, help="keep it apart from those of gemm.py")
    options = parser.parse_args()
    {"measure": measure, "fit": fit}[options.action](options)


if __name__ == "__main__":
    main()
