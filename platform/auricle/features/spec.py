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
    def every_layer(self) -> EncoderConfig | None:
        """The encoder that is run, where one pass is stored for all of its layers."""
        return self.encoder.with_every_layer() if self.form == "statistics" else None

    def stored_rows(self, count: int) -> np.ndarray:
        """Which of a chunk's `count` rows of statistics make its vector. Each layer has a row for each statistic."""
        layers = self.encoder.chosen_layers(count // len(STATISTICS)) if self.every_layer else [1]
        return np.array(
            [len(STATISTICS) * (at - 1) + STATISTICS.index(one) for one in self.statistics for at in layers]
        )

    @cached_property
    def folder(self) -> str:
        return keys.features_folder(
            self.encoder.name,
            code=self.code.digest,
            encoder=(self.every_layer or self.encoder).deciding_settings(),
            chunking=self.chunking.dump(),
            alterations=[self.sound.dump(), self.copy and self.copy.dump()],
            form=self.form,
        )

    def dump(self) -> Tree:
        encoder = {"encoder": self.encoder.name, **self.encoder.dump()}
        dumped = {"encoder": encoder, "chunks": self.chunking.dump(), "statistics": list(self.statistics)}
        return dumped | {"sound": self.sound.dump()} | ({"copy": self.copy.dump()} if self.copy else {})
