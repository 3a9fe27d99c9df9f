"""Auricle beside a stock loop on one GPU, or else on the processor: python benchmarks/gpu.py [--quick] [PART ...]

It runs from a checkout, in this process, on generated data. It exits with 1 if the GPU's results are not the CPU's.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1] / "platform"))

import numpy as np
import torch

import steps
from auricle import cards, hardware
from auricle.corpus.chunks import Chunk, Chunking
from auricle.corpus.media import Recording
from auricle.evaluation.dataset import Dataset, assemble
from auricle.evaluation.folds import FoldSeed
from auricle.execution.executor import Compute
from auricle.execution.fitter import Fitter
from auricle.execution.local import LocalExecutor
from auricle.experiment.layers import expand, resolve
from auricle.features.catalog import Hub, Precomputed, Whisper
from auricle.features.encoder import EncoderConfig
from auricle.features.extraction import plan_extraction
from auricle.features.spec import FeatureSpec
from auricle.storage.workspace import Workspace
from auricle.testing.generated import dataset_with, labelled, places_of, spec_of
from auricle.training import replay
from auricle.training.spec import FitResult, FitSpec
from stock.gpu_fits import StockFits, tensor_cores

Row = dict[str, Any]
CHECKED_FITS, CHECKED_EPOCHS, CHECKED_CLIPS = 4, 3, 4
RATE = 16_000
# The greatest differences between devices in float32: of probabilities, of losses, and of features by their size.
SAME_SCORES, SAME_LOSSES, SAME_FEATURES = 0.002, 0.002, 0.01


@dataclass(frozen=True)
class Size:
    subjects: int
    seeds: int
    epochs: int | None  # None for each model's default
    shrink: int  # divides the numbers of nodes and the widths of generated features
    stock_seconds: float  # for which the stock loop runs, before its time is scaled up to all fits
    step_seconds: float
    clips: int
    clip_seconds: float


FULL = Size(subjects=74, seeds=10, epochs=None, shrink=1, stock_seconds=8, step_seconds=1, clips=2048, clip_seconds=5)
QUICK = Size(subjects=16, seeds=1, epochs=2, shrink=16, stock_seconds=0, step_seconds=0, clips=4, clip_seconds=0.5)


@dataclass(frozen=True)
class Problem:
    classes: int
    inputs: dict[str, tuple[int, int]]  # nodes and width
    signal: float  # how far classes lie apart, beside noise of 1


PROBLEMS = {
    "memory": Problem(2, {"first": (1, 512), "second": (1, 512)}, 0.11),
    "hetero": Problem(4, {"audio": (100, 128), "video": (40, 1024)}, 0.05),
    "hgrl": Problem(8, {"audio": (1, 2048)}, 0.3),
}


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Until the device has finished."""
    wait = torch.cuda.synchronize if hardware.device().type == "cuda" else lambda: None
    wait()
    started, result = time.perf_counter(), work()
    wait()
    return time.perf_counter() - started, result


@contextmanager
def fresh_executor(on_processor: bool = False) -> Iterator[LocalExecutor]:
    """With an empty workspace, so that nothing is reused."""
    compute = Compute(local=True, gpus=0 if on_processor else None)
    with tempfile.TemporaryDirectory() as folder, cards.given(None if on_processor else "any"):
        yield LocalExecutor(compute, Workspace.open(folder))


def generated(model: str, size: Size) -> tuple[Dataset, FitSpec, StockFits]:
    """One recording for each subject, and the model at its default settings."""
    problem, rng = PROBLEMS[model], np.random.default_rng(0)
    labels, features, hops, inputs = np.arange(size.subjects) % problem.classes, {}, {}, {}
    alone = {"model": model, "training.from_probe": False}  # as the stock loop trains it
    experiment = resolve([expand(alone | ({"training.epochs": size.epochs} if size.epochs else {}))])
    for name, shape in problem.inputs.items():
        nodes, width = (-(-side // size.shrink) for side in shape)
        centres = problem.signal * rng.standard_normal((problem.classes, 1, width), np.float32)
        features[name] = centres[labels] + rng.standard_normal((len(labels), nodes, width), np.float32)
        hops[name], statistics = 10 / nodes, ("mean",) if shape[0] == 1 else ()
        inputs[name] = FeatureSpec.of(Precomputed(suffix=f".{name}.npy"), Chunking(), statistics)
    corpus = labelled(labels, np.arange(len(labels)).astype(str))
    dataset = dataset_with(corpus, inputs, {name: values[:, None] for name, values in features.items()}, hops)
    stock = StockFits(experiment.model, features, hops, labels, hardware.device())
    return dataset, spec_of(dataset, experiment.model, experiment.training), stock


def train(dataset: Dataset, spec: FitSpec, places: list[FoldSeed], on_processor: bool = False) -> list[FitResult]:
    with fresh_executor(on_processor) as executor:
        return Fitter(dataset, executor).fit(spec, places).results


def fits_agree(dataset: Dataset, spec: FitSpec, places: list[FoldSeed]) -> Row:
    """A few short fits in float32, on this device and on the processor."""
    short = {"epochs": CHECKED_EPOCHS, "precision": "float32", "monitor": "loss"}
    spec = replace(spec, training=spec.training.model_copy(update=short))
    pairs = list(zip(*(train(dataset, spec, places[:CHECKED_FITS], on_processor) for on_processor in (False, True))))
    scores = float(np.max([np.abs(one.scores - other.scores).max() for one, other in pairs]))
    losses = float(np.max([np.abs(one.curves[0] - other.curves[0]).max() for one, other in pairs]))
    same = scores <= SAME_SCORES and losses <= SAME_LOSSES
    return {"same": same, "score_difference": scores, "loss_difference": losses}


def stock_sample(stock: StockFits, spec: FitSpec, places: list[FoldSeed], seconds: float) -> tuple[float, list[Any]]:
    """The seconds for a fit, from as many of the first places as there is time for, and which rows were right."""

    def fit(place: FoldSeed) -> np.ndarray:
        return stock.fit(spec.training, place.seed, [place.fold.train, place.fold.validation, place.fold.test])

    with tensor_cores():
        fit(places[0])
        runs = [timed(lambda: fit(places[0]))]
        while len(runs) < len(places) and sum(spent for spent, _ in runs) < seconds:
            runs.append(timed(lambda: fit(places[len(runs)])))
    return float(np.mean([spent for spent, _ in runs])), [right for _, right in runs]


def fit_rows(size: Size) -> Iterator[Row]:
    for model in PROBLEMS:
        dataset, spec, stock = generated(model, size)
        places = places_of(dataset, "loso", size.seeds)
        train(dataset, spec, places[:2])  # each side starts warm
        seconds, results = timed(lambda: train(dataset, spec, places))  # noqa: B023
        right = [one.scores[1].argmax(1) == stock.labels[place.fold.test] for one, place in zip(results, places)]
        each, stock_right = stock_sample(stock, spec, places, size.stock_seconds)
        yield {
            "name": f"{model}, {len(places)} fits",
            "seconds": seconds,
            "baseline_seconds": each * len(places),
            "baseline_fits": len(stock_right),
            "accuracy": np.mean(right),
            "accuracy_on_baseline_fits": np.mean(right[: len(stock_right)]),
            "baseline_accuracy": np.mean(stock_right),
        } | fits_agree(dataset, spec, places)


def step_seconds(step: steps.Step, size: Size) -> float:
    """The mean of a run of steps, none of which waits for the one before."""
    if not size.step_seconds:
        return timed(step)[0]
    warm, _ = min(timed(step) for _ in range(6))
    count = max(1, round(size.step_seconds / warm))
    return timed(lambda: [step() for _ in range(count)])[0] / count


def step_rows(size: Size) -> Iterator[Row]:
    """One fit alone, at its paper's size."""
    device = hardware.device()
    for model, case in steps.CASES.items():
        if size.shrink > 1:
            inputs = {name: (-(-nodes // size.shrink), width) for name, (nodes, width) in case.inputs.items()}
            case = replace(case, batch=4, inputs=inputs)
        with tensor_cores():
            baseline = step_seconds(steps.stock_step(model, case, device), size)
        row = {"name": f"{model}, one step of one fit", "baseline_seconds": baseline}
        for figure, graphs in {"seconds": replay.MOST_GRAPHS, "seconds_without_graphs": 0}.items():
            with hardware.computing(), patch.object(replay, "MOST_GRAPHS", graphs):
                row[figure] = step_seconds(steps.our_step(model, case, "auto", device, stack=1)[0], size)
        yield row


class _FromSamples:
    """Reads .npy files of samples, so that no decoder of audio is needed."""

    def decode(self, decoder: object, recording: Recording, chunking: Chunking) -> Iterator[Chunk]:
        samples = np.load(recording.path)
        yield Chunk(0, samples, 0.0, len(samples) / RATE)


class WhisperOnSamples(_FromSamples, Whisper):
    name = "whisper_on_samples"


class HubOnSamples(_FromSamples, Hub):
    name = "hub_on_samples"


def untrained_encoders(folder: Path, size: Size) -> dict[str, EncoderConfig]:
    """Of the shapes of whisper-base and wav2vec2-base, or far smaller."""
    import transformers

    transformers.logging.disable_progress_bar()
    width, layers = (512, 6) if size.shrink == 1 else (16, 1)
    sizes = {"d_model": width, "encoder_layers": layers, "encoder_ffn_dim": 4 * width, "encoder_attention_heads": 8}
    unused = {"decoder_layers": 1, "decoder_ffn_dim": 8, "decoder_attention_heads": 8}
    small = {"hidden_size": 48, "num_hidden_layers": 2, "intermediate_size": 16, "conv_dim": [8] * 7}
    torch.manual_seed(0)
    transformers.WhisperModel(transformers.WhisperConfig(**sizes, **unused)).save_pretrained(folder / "whisper")
    transformers.WhisperFeatureExtractor().save_pretrained(folder / "whisper")
    config = transformers.Wav2Vec2Config(**{} if size.shrink == 1 else small)
    transformers.Wav2Vec2Model(config).save_pretrained(folder / "wav2vec2")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder / "wav2vec2")
    return {
        "Whisper": WhisperOnSamples(weights=str(folder / "whisper")).pinned(),
        "wav2vec 2.0": HubOnSamples(network="untrained/wav2vec2", weights=str(folder / "wav2vec2")).pinned(),
    }


def extract(encoder: EncoderConfig, files: list[str], precision: str, on_processor: bool = False) -> np.ndarray:
    """Each clip's mean, through the store."""
    recordings = [Recording(Path(file).name, file) for file in files]
    corpus = replace(labelled(np.arange(len(files)) % 2), recordings=recordings)
    spec = FeatureSpec.of(encoder, Chunking(), ("mean",)).in_precision(precision)
    with fresh_executor(on_processor) as executor:
        plan = plan_extraction(recordings, [spec], executor.workspace)
        list(executor.extract(plan))
        return (
            assemble(corpus, {"audio": spec}, plan.keys, {}, executor.workspace, False, {"audio": []})
            .table.load()["audio"]
            .values
        )


def encoder_row(name: str, encoder: Any, files: list[str], size: Size) -> Row:
    from stock.gpu_encoders import BATCH, embed

    device = hardware.device()
    extract(encoder, files[:BATCH], "auto")
    seconds, _ = timed(lambda: extract(encoder, files, "auto"))
    embed(encoder.weights, files[:BATCH], device)
    baseline, _ = timed(lambda: embed(encoder.weights, files, device))
    here, there = (extract(encoder, files[:CHECKED_CLIPS], "float32", on_processor) for on_processor in (False, True))
    difference = float(np.linalg.norm(here - there) / np.linalg.norm(there))
    return {
        "name": f"{name}, {len(files)} clips of {size.clip_seconds:g} s",
        "seconds": seconds,
        "baseline_seconds": baseline,
        "same": difference <= SAME_FEATURES,
        "feature_difference": difference,
    }


def encoder_rows(size: Size) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        rng, files = np.random.default_rng(0), [f"{folder}/{clip}.npy" for clip in range(size.clips)]
        for file in files:
            np.save(file, 0.1 * rng.standard_normal(round(size.clip_seconds * RATE), np.float32))
        for name, encoder in untrained_encoders(Path(folder), size).items():
            yield encoder_row(name, encoder, files, size)


PARTS = {"fits": fit_rows, "steps": step_rows, "encoders": encoder_rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which check results and say little of speed")
    parser.add_argument("--json", action="store_true")
    options, rows = parser.parse_args(), []
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    lines, device = sys.stderr if options.json else sys.stdout, hardware.device_name(hardware.device())
    if hardware.device() == hardware.PROCESSOR:
        torch.set_num_threads(1)  # as a fit has
    print(f"{device}, torch {torch.__version__}", file=lines)
    for part in options.parts or PARTS:
        for row in PARTS[part](QUICK if options.quick else FULL):
            rows.append(row := row | {"ratio": row["baseline_seconds"] / row["seconds"], "device": device})
            remark = "" if row.get("same", True) else "; THE CPU'S RESULTS DIFFER"
            times = f"{row['seconds']:.3g} s against {row['baseline_seconds']:.3g} s"
            print(f"{row['ratio']:6.1f}x  {row['name']}: {times}{remark}", file=lines, flush=True)
    if options.json:
        print(json.dumps(rows, indent=1))
    sys.exit(0 if all(row.get("same", True) for row in rows) else 1)


if __name__ == "__main__":
    main()
