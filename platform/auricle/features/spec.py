"""One input of a model: an encoder, how the recording is cut, and what is kept of the frames."""

from dataclasses import dataclass, replace
from functools import cached_property

from auricle.corpus.chunks import Chunking
from auricle.features.encoder import EncoderConfig, parse_encoder
from auricle.settings import Tree
from auricle.storage import keys
from auricle.storage.code import Code

STATISTICS = ("mean", "deviation", "maximum")


@dataclass(frozen=True)
class FeatureSpec:
    encoder: EncoderConfig
    chunking: Chunking
    statistics: tuple[str, ...]  # joined into one vector for each chunk; none keeps a node for each hop
    code: Code

    @classmethod
    def of(cls, encoder: EncoderConfig, chunking: Chunking, statistics: tuple[str, ...] = ()) -> "FeatureSpec":
        spec = cls(encoder, chunking, statistics, Code.of(type(encoder), modules=["auricle.features.pipeline"]))
        return spec.in_precision("float32") if encoder.always_float32 or encoder.finetune else spec

    @classmethod
    def from_json(cls, stored: Tree) -> "FeatureSpec":
        encoder = parse_encoder(stored["encoder"], "encoder")
        return cls.of(encoder, Chunking.parse(stored["chunks"], "chunks"), tuple(stored["statistics"]))

    def in_precision(self, precision: str) -> "FeatureSpec":
        return replace(self, encoder=self.encoder.model_copy(update={"precision": precision}))

    @property
    def form(self) -> str:
        """What is stored. Specs that differ only in their statistics share it."""
        return "front end" if self.encoder.finetune else "statistics" if self.statistics else "nodes"

    @cached_property
    def folder(self) -> str:
        settings, chunking = self.encoder.deciding_settings(), self.chunking.dump()
        return keys.features_folder(
            self.encoder.name, code=self.code.digest, encoder=settings, chunking=chunking, form=self.form
        )

    def dump(self) -> Tree:
        encoder = {"encoder": self.encoder.name, **self.encoder.dump()}
        return {"encoder": encoder, "chunks": self.chunking.dump(), "statistics": list(self.statistics)}
