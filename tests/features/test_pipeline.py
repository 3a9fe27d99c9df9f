"""Extraction when memory is short, and where it runs."""

import weakref

import numpy as np
import pytest
import torch

from auricle import UserError, cards, hardware
from auricle.corpus.chunks import Chunking
from auricle.corpus.decoder import Decoder
from auricle.errors import out_of_memory
from auricle.features import EncoderConfig, catalog, pipeline
from auricle.features.pipeline import Pipeline
from auricle.features.spec import FeatureSpec
from support import recording

CHUNKING = Chunking(seconds=1)


def fill_the_processor():
    torch.empty(1 << 60, dtype=torch.uint8)


def fill_the_card():
    raise torch.OutOfMemoryError("CUDA out of memory.")


class Cramped(torch.nn.Module):
    def __init__(self, room, fail):
        super().__init__()
        self.room, self.fail, self.sizes, self.earlier = room, fail, [], lambda: None

    def forward(self, chunks):
        self.sizes.append(len(chunks))
        assert self.earlier() is None, "the failed try still holds its memory"
        if len(chunks) > self.room:
            self.earlier = weakref.ref(chunks)
            self.fail()
        return chunks.cumsum(1)


@pytest.fixture(scope="module")
def decoder():
    with Decoder() as decoder:
        yield decoder


@pytest.fixture
def encode(decoder, tmp_path, monkeypatch):
    """Encodes 24 chunks, in batches of 8."""
    monkeypatch.setitem(pipeline.BATCH_VALUES, "cpu", 8 * 30)
    paths = [tmp_path / f"{number}.npy" for number in range(8)]
    for number, path in enumerate(paths):
        np.save(path, np.random.default_rng(number).normal(size=(30, 3)))

    def run(network):
        own = Pipeline(FeatureSpec.of(catalog.Precomputed(), CHUNKING), decoder)
        own.network = network
        return np.array([[chunk.values for chunk in result] for result in own.run(map(recording, paths))])

    return run


@pytest.mark.parametrize("fail", [fill_the_processor, fill_the_card])
def test_a_batch_is_halved_until_it_fits_and_stays_so(encode, fail):
    roomy, cramped = Cramped(8, fail), Cramped(3, fail)
    np.testing.assert_array_equal(encode(cramped), encode(roomy))
    assert (roomy.sizes, cramped.sizes) == ([8] * 3, [8, 4] + [2] * 12)


def test_a_chunk_that_does_not_fit_names_the_setting(encode):
    with pytest.raises(UserError, match=r"a single chunk of 1 s\. Lower chunks\.seconds, which is 1,"):
        encode(Cramped(0, fill_the_processor))


def test_other_errors_are_not_tried_again(encode):
    network = Cramped(0, lambda: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError) as raised:
        encode(network)
    assert network.sizes == [8] and not out_of_memory(raised.value)


def test_weights_that_do_not_fit_are_named(decoder):
    class Huge(EncoderConfig):
        name = "huge"

        def build(self):
            return torch.nn.Linear(1 << 29, 1 << 29)

    with pytest.raises(UserError, match=r"huge found no room in .*memory for its weights"):
        Pipeline(FeatureSpec.of(Huge(), CHUNKING), decoder)


def test_an_encoder_that_uses_no_gpu_is_given_none(decoder, monkeypatch):
    asked = []
    monkeypatch.setattr(hardware, "device", lambda: asked.append(cards.current()) or torch.device("cpu"))
    network = {"weights": "random", "precision": "float32"}
    with cards.given(1):
        for encoder in (catalog.LogMel(), catalog.SoundNet(finetune=True, **network), catalog.SoundNet(**network)):
            Pipeline(FeatureSpec.of(encoder, CHUNKING), decoder)
    assert asked == [None, None, 1]
