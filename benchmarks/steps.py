"""One training step on one core: Auricle's own loop beside the edge-list model with torch's Adam.

Each side runs in a process of its own, the two taking turns, so that neither inherits the other's allocator.
"""

import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
import yaml
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry
from torch_geometric.data import Batch

from auricle.corpus.chunks import Chunking
from auricle.corpus.task import Task
from auricle.experiment.config import Experiment
from auricle.experiment.layers import PRESETS, expand, resolve
from auricle.features.catalog import Mfcc
from auricle.features.spec import FeatureSpec
from auricle.features.table import Column
from auricle.hardware import PROCESSOR, has_bfloat16, resolved
from auricle.processor import keep_freed_memory
from auricle.training.batches import Batches
from auricle.training.loop import Trainer
from auricle.training.spec import Fit, FitSpec
from auricle.training.stacking import stack_size
from stock.models import StockHetero, StockHgrl, StockMemory, clip_graph, focal_loss, vector_graph

ROUNDS, ROUND_SECONDS = 5, 0.7
RATE = 1e-4
Step = Callable[[], torch.Tensor]  # it gives its loss


@dataclass(frozen=True)
class Case:
    name: str
    task: Task
    batch: int
    inputs: dict[str, tuple[int, int]]  # nodes and width
    targets: tuple[float, float]  # in the default precision, and in float32


def _names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


CASES = {
    "hetero": Case(
        "hetero training step, paper size", Task(_names(33)), 32, {"audio": (100, 128), "video": (40, 1024)}, (15, 4)
    ),
    "hgrl": Case(
        "hgrl head step",
        Task(_names(24), True, _names(7), tuple(n % 7 for n in range(24)), True),
        64,
        {"audio": (1, 2048)},
        (6, 2.5),
    ),
    "memory": Case(
        "memory step for each fit, 512 wide", Task(_names(2)), 64, {"first": (1, 512), "second": (1, 512)}, (8, 3.5)
    ),
}


def _data(case: Case) -> tuple[dict[str, np.ndarray], np.ndarray]:
    rng, classes = np.random.default_rng(0), len(case.task.classes)
    values = {name: rng.standard_normal((case.batch, *shape), np.float32) for name, shape in case.inputs.items()}
    labels = (
        rng.random((case.batch, classes)) < 0.2
        if case.task.multilabel
        else np.eye(classes)[np.arange(case.batch) % classes]
    )
    return values, case.task.targets(labels.astype(np.uint8), rng.normal(size=case.batch))


def _paper(model: str, precision: str) -> Experiment:
    """The preset is read here, since Auricle's reader needs ftfy, which gpu.py does without."""
    preset = yaml.safe_load((PRESETS / f"{model}-paper.yaml").read_text())
    return resolve(
        [expand(preset), expand({"model": model, "training": {"precision": precision, "from_probe": False}})]
    )


def ours(model: str, precision: str) -> tuple[Step, int]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    keep_freed_memory()
    return our_step(model, CASES[model], precision, PROCESSOR)


def our_step(model: str, case: Case, precision: str, device: torch.device, stack: int = 0) -> tuple[Step, int]:
    """A step, which includes gathering its batch, and the number of fits that it trains."""
    paper = _paper(model, precision)
    (values, targets), rows = _data(case), np.arange(case.batch)
    columns = {}
    for name, (nodes, width) in case.inputs.items():
        step = np.full(case.batch, 10 / nodes, np.float32)
        columns[name] = Column(values[name].reshape(-1, width), np.arange(case.batch + 1) * nodes, step / 2, step)
    inputs = {name: FeatureSpec.of(Mfcc(), Chunking(), need.statistics) for name, need in paper.model.needs().items()}
    spec = FitSpec(
        paper.model,
        paper.training,
        inputs,
        {name: width for name, (_, width) in case.inputs.items()},
        case.task,
        paper.code,
    )
    source = Batches(columns, device)
    size = stack or (stack_size(spec, source, 1) if spec.stacks(device.type == "cuda") else 1)
    trainer = Trainer(spec, source, targets, [Fit("", "", seed, rows, rows, rows) for seed in range(size)])
    batch, numbers = np.tile(rows, (size, 1)), itertools.count()
    return lambda: trainer.step(source.take(batch), batch, next(numbers), RATE), size


def stock(model: str, precision: str) -> tuple[Step, int]:
    torch.set_num_threads(1)
    return stock_step(model, CASES[model], PROCESSOR), 1


def stock_step(model: str, case: Case, device: torch.device) -> Step:
    """A step on a batch that is already collated."""
    torch.manual_seed(0)
    config = _paper(model, "float32").model
    values, targets = _data(case)
    clips = [{name: torch.from_numpy(x[clip]) for name, x in values.items()} for clip in range(case.batch)]
    widths, wanted = {name: width for name, (_, width) in case.inputs.items()}, torch.from_numpy(targets).to(device)
    network: torch.nn.Module
    if model == "hetero":
        times = {name: (np.arange(nodes) + 0.5) * 10 / nodes for name, (nodes, _) in case.inputs.items()}
        network, graphs = StockHetero(config, widths, 33), [clip_graph(clip, times, config) for clip in clips]
    else:
        network = StockHgrl(config, 2048, [24, 7, 1]) if model == "hgrl" else StockMemory(config, widths, 2)
        graphs = [vector_graph(32 if model == "hgrl" else 2, **{k: x[0] for k, x in clip.items()}) for clip in clips]
    batch, weights = Batch.from_data_list(graphs).to(device), torch.ones(case.task.outputs, device=device)
    adam = torch.optim.Adam(network.to(device).parameters(), RATE, fused=device.type == "cuda")

    def step() -> torch.Tensor:
        adam.zero_grad()
        outputs = network(batch)
        if model == "hgrl":
            loss = sum(
                functional.binary_cross_entropy_with_logits(outputs[:, at], wanted[:, at])
                for at in (slice(24), slice(24, 31))
            )
            loss = loss + config.rating_weight * functional.mse_loss(outputs[:, -1], wanted[:, -1])
        else:
            loss = focal_loss(outputs, wanted.argmax(1), weights, 2 * (model == "hetero"))
        loss.backward()
        adam.step()
        return loss.detach()

    return step


def _median_seconds(step: Callable[[], object]) -> float:
    times = [time.perf_counter()]
    while len(times) < 2 or times[-1] - times[0] < ROUND_SECONDS:
        step()
        times.append(time.perf_counter())
    return float(np.median(np.diff(times)))


def peak_flops(precision: str) -> float:
    """The fastest large matrix product that torch reaches on this core."""
    left, right = torch.randn(2, 1024, 1024).to(
        torch.bfloat16 if resolved(precision, PROCESSOR) == "bfloat16" else torch.float32
    )
    products = [lambda: left @ right, lambda: torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")]
    return 2 * 1024**3 / min(map(_median_seconds, products))


class _Flops(TorchDispatchMode):
    """Counts matrix products. torch's FlopCounterMode can't follow torch.autograd.grad."""

    total = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        if count := flop_registry.get(operator.overloadpacket):
            self.total += count(*args, **kwargs or {}, out_val=result)
        return result


def _serve(pipe: Connection, side: Callable[[str, str], tuple[Step, int]], model: str, precision: str) -> None:
    step, fits = side(model, precision)
    losses = [step().mean().item() for _ in range(4)]
    with _Flops() as counter:
        if side is ours and precision == "float32":
            step()
    pipe.send({"losses": losses, "flops": counter.total / fits, "peak": side is ours and peak_flops(precision)})
    while pipe.recv():
        pipe.send(_median_seconds(step) / fits)


def rows(model: str) -> Iterator[dict[str, Any]]:
    context, pipes, facts = multiprocessing.get_context("spawn"), [], []
    for side, precision in [(stock, "float32"), (ours, "auto"), (ours, "float32")]:
        pipe, theirs = context.Pipe()
        context.Process(target=_serve, args=(theirs, side, model, precision), daemon=True).start()
        theirs.close()
        pipes.append(pipe)
        facts.append(pipe.recv())
    baseline, *seconds = np.median([[pipe.send(True) or pipe.recv() for pipe in pipes] for _ in range(ROUNDS)], 0)
    for pipe in pipes:
        pipe.send(False)
    for suffix, target, own, fact in zip(("", ", float32"), CASES[model].targets, seconds, facts[1:]):
        yield {
            "name": CASES[model].name + suffix,
            "ratio": baseline / own,
            "target": target,
            "bfloat16": not suffix and has_bfloat16(PROCESSOR),
            "baseline_seconds": baseline,
            "seconds": own,
            "share_of_peak": facts[2]["flops"] / own / fact["peak"],
            "peak_gflops": fact["peak"] / 1e9,
            # The two start from different random weights; the tests hold their outputs and gradients equal.
            "same_score": all(found["losses"][-1] < found["losses"][0] for found in (fact, facts[0])),
            "losses": {"baseline": facts[0]["losses"], "auricle": fact["losses"]},
        }
