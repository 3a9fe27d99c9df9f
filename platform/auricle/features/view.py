"""One input of a model: an encoder, how the recording is cut, and what is kept of the frames."""

from dataclasses import dataclass
from functools import cached_property

from auricle.corpus.chunks import Chunking
from auricle.features.encoder import EncoderConfig, parse_encoder
from auricle.settings import Tree, fingerprint

STATISTICS = ("mean", "deviation", "maximum")


@dataclass(frozen=True)
class View:
    encoder: EncoderConfig
    chunking: Chunking
    statistics: tuple[str, ...] = ()  # joined into one vector for each chunk; none keeps a node for each hop

    @property
    def form(self) -> str:
        """What is stored. Views that differ only in their statistics share it."""
        return "front end" if self.encoder.finetune else "statistics" if self.statistics else "nodes"

    @cached_property
    def folder(self) -> str:
        return f"features/{self.encoder.name}-{fingerprint(self.encoder.identity(), self.chunking.dump(), self.form)}"

    def dump(self) -> Tree:
        encoder = {"encoder": self.encoder.name, **self.encoder.dump()}
        return {"encoder": encoder, "chunks": self.chunking.dump(), "statistics": list(self.statistics)}

    @classmethod
    def from_json(cls, stored: Tree) -> "View":
        encoder = parse_encoder(stored["encoder"], "encoder")
        return cls(encoder, Chunking.parse(stored["chunks"], "chunks"), tuple(stored["statistics"]))
