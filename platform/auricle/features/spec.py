"""One input of a model: an encoder, how the recording is cut and altered, and what is kept of the frames."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from auricle.corpus.chunks import Chunking
from auricle.features.encoder import EncoderConfig, parse_encoder
from auricle.features.sound import Copy, Sound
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
    sound: Sound = field(default_factory=Sound)
    copy: Copy | None = None  # if it is an augmented one

    @classmethod
    def of(
        cls, encoder: EncoderConfig, chunking: Chunking, statistics: tuple[str, ...] = (), sound: Sound | None = None
    ) -> "FeatureSpec":
        spec = cls(encoder, chunking, statistics, Code.of(type(encoder), modules=["auricle.features.pipeline"]))
        spec = replace(spec, sound=sound) if sound and encoder.hears_samples else spec
        return spec.in_precision("float32") if encoder.always_float32 or encoder.finetune else spec

    @classmethod
    def from_json(cls, stored: Tree) -> "FeatureSpec":
        encoder, sound = parse_encoder(stored["encoder"], "encoder"), Sound.parse(stored.get("sound"), "sound")
        return cls.of(encoder, Chunking.parse(stored["chunks"], "chunks"), tuple(stored["statistics"]), sound)

    def in_precision(self, precision: str) -> "FeatureSpec":
        return replace(self, encoder=self.encoder.model_copy(update={"precision": precision}))

    @property
    def form(self) -> str:
        """What is stored. Specs that differ only in their statistics, or in the layers of those, share it."""
        return "front end" if self.encoder.finetune else "statistics" if self.statistics else "nodes"

    @cached_property
    def layer_width(self) -> int | None:
        """Where one pass is stored for all of the encoder's layers."""
        return self.encoder.layer_width() if self.form == "statistics" else None

    @property
    def extracting(self) -> EncoderConfig:
        """The encoder as it is run."""
        return self.encoder.with_every_layer() if self.layer_width else self.encoder

    def stored_parts(self, width: int) -> np.ndarray:
        """A chunk's statistics, of this stored `width`, have a part for each layer. These make its vector."""
        depth = width // self.layer_width if self.layer_width else 1
        layers = self.encoder.chosen_layers(depth) if self.layer_width else [1]
        return np.array([STATISTICS.index(one) * depth + layer - 1 for one in self.statistics for layer in layers])

    @cached_property
    def folder(self) -> str:
        return keys.features_folder(
            self.encoder.name,
            code=self.code.digest,
            encoder=self.extracting.deciding_settings(),
            chunking=self.chunking.dump(),
            alterations=[self.sound.dump(), self.copy and self.copy.dump()],
            form=self.form,
        )

    def dump(self) -> Tree:
        encoder = {"encoder": self.encoder.name, **self.encoder.dump()}
        dumped = {"encoder": encoder, "chunks": self.chunking.dump(), "statistics": list(self.statistics)}
        return dumped | {"sound": self.sound.dump()} | ({"copy": self.copy.dump()} if self.copy else {})
