"""Precomputed embeddings, read in place of a recording."""

import io
from collections.abc import Iterator

import numpy as np

from auricle.corpus.chunks import Chunk, Chunking, cut
from auricle.corpus.media import Recording, Unreadable
from auricle.storage.files import open_file


def embedding_chunks(recording: Recording, rate: float, chunking: Chunking) -> Iterator[Chunk]:
    try:
        with open_file(recording.path) as file:
            values = np.atleast_2d(np.load(io.BytesIO(file.read()), allow_pickle=False)).astype(np.float32)
    except (OSError, ValueError, EOFError) as error:
        raise Unreadable(f"it is not a .npy array of numbers ({error})") from None
    if values.ndim == 2 and len(values) == 1 and values.size:  # one vector stands for all of its recording
        yield Chunk(0, values, 0.0, 1 / rate)
        return
    values = values[round(recording.start * rate) : None if recording.end is None else round(recording.end * rate)]
    if values.ndim != 2 or not values.size:
        raise Unreadable(f"its shape is {values.shape}, not [width] or [frames, width]")
    yield from cut([values], rate, chunking)
