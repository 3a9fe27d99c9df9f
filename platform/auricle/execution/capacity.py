"""What a cluster has and may add, and how many workers that makes room for. Nothing here calls Ray."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

DEFAULT_MAX_WORKERS = 2  # the autoscaler's own


class Request(NamedTuple):
    """The resources of one worker."""

    cpus: int
    gpus: float = 0

    def __str__(self) -> str:
        cpus = f"{self.cpus} CPU{'s' * (self.cpus > 1)}"
        return f"{cpus} and {self.gpus:g} GPU" if self.gpus else cpus


class Node(NamedTuple):
    cpus: float
    gpus: float
    store_bytes: float = 0  # its shared memory

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> "Node":
        return cls(*(resources.get(name, 0) for name in ("CPU", "GPU", "object_store_memory")))

    def slots(self, request: Request) -> int:
        # A share lies within one card.
        by_gpu = int(self.gpus) * int(1 / request.gpus) if request.gpus else math.inf
        return int(min(self.cpus // request.cpus, by_gpu))


@dataclass(frozen=True)
class Autoscaler:
    """`kinds` has each kind of worker node with its greatest number, or is None where Kubernetes keeps that."""

    kinds: list[tuple[Node, int]] | None = None
    most_nodes: int = 0

    @classmethod
    def configured(cls, config: Mapping[str, Any]) -> "Autoscaler":
        most = config.get("max_workers", DEFAULT_MAX_WORKERS)
        kinds = []
        for name, kind in config["available_node_types"].items():
            usual = 0 if name == config.get("head_node_type") else most
            kinds.append((Node.of(kind.get("resources") or {}), min(most, kind.get("max_workers", usual))))
        return cls([(node, count) for node, count in kinds if count], most)

    def slots(self, request: Request) -> int:
        """On the nodes that suit the request best."""
        total, free = 0, self.most_nodes
        for each, count in sorted(((node.slots(request), count) for node, count in self.kinds or ()), reverse=True):
            total += each * min(count, free)
            free -= min(count, free)
        return total


@dataclass(frozen=True)
class Capacity:
    head: Node
    workers: list[Node]
    autoscaler: Autoscaler | None

    @property
    def nodes(self) -> list[Node]:
        return [self.head, *self.workers]

    @property
    def has_known_limit(self) -> bool:
        return self.autoscaler is None or self.autoscaler.kinds is not None

    def present(self, request: Request) -> int:
        """How many such workers can run now."""
        return sum(node.slots(request) for node in self.nodes)

    def slots(self, request: Request) -> int:
        """And how many once the cluster has grown."""
        grown = self.head.slots(request) + self.autoscaler.slots(request) if self.autoscaler else 0
        return max(self.present(request), grown)

    def why_never(self, request: Request, workers: int) -> str | None:
        """The reason that so many such workers will never run together, if there is one."""
        if self.slots(request) >= workers or not self.has_known_limit:
            return None
        kinds = [node for node, _ in self.autoscaler.kinds or ()] if self.autoscaler else []
        nodes, or_added = [*self.nodes, *kinds], ", of those that run or that the autoscaler may add," * bool(kinds)
        if request.cpus > (largest := max(node.cpus for node in nodes)):
            return (
                f"Each worker asks for {Request(request.cpus)}, but no node{or_added} has more than {largest:g}. "
                "Lower compute.cpus or add a larger node."
            )
        if not self.slots(request):
            return (
                f"compute.gpus asks for a GPU, but no node{or_added} has one beside {Request(request.cpus)}. "
                "Remove it or add a GPU node."
            )
        return (
            f"{workers} workers can never start: with {request} each, the cluster has room for {self.slots(request)}"
            f"{' at its largest' * bool(kinds)}. Lower --workers or add nodes."
        )
