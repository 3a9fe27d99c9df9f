"""Generated corpora on disk, and what Auricle makes of them."""

import os
import zlib
from pathlib import Path

import numpy as np

import auricle
from auricle.corpus.demo import wav_bytes


def noise(seed, seconds=0.2, rate=8000):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * rate))


def sounds(folder, *names, seconds=0.2):
    """A WAV of its own noise under each name, whatever the extension."""
    for name in names:
        write(folder / name, wav_bytes(noise(zlib.crc32(os.fsencode(name)), seconds), 8000))
    return folder


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def lines(path, *rows):
    return write(path, "".join(f"{row}\n" for row in rows))


def read(source, *columns, **options):
    """The cells of these columns in each row, with a file's name less its folders and extension."""
    table = auricle.table(source, **options).table
    table["file"] = [Path(name).stem for name in table["file"]]
    return [" ".join(cells).strip() for cells in zip(*(table[name] for name in columns))]
