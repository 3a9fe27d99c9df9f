"""Finding the files of a corpus that hold the same recording: byte for byte, or re-encoded."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from auricle import console
from auricle.corpus import likeness
from auricle.corpus.decoder import in_decoders
from auricle.corpus.likeness import Glance
from auricle.corpus.locate import suffix
from auricle.corpus.media import Recording, Unreadable
from auricle.storage.code import Code
from auricle.storage.digests import digests
from auricle.storage.keys import content_of, fingerprint
from auricle.storage.memo import remembered

QUIETLY = 1000  # so many files take a few seconds
NEIGHBOURS = 3
MOST_DIFFERENT = 0.3  # the share of a sketch's bits; unrelated recordings differ in half
TRIED_FOR_EACH = 4


def sound_keys(recordings: list[Recording]) -> np.ndarray:
    """For each recording, a key that its file shares with its copies alone: the digest of one of them."""
    from scipy.cluster.hierarchy import DisjointSet

    content = digests(recording.path for recording in recordings)
    groups = DisjointSet(content.values())
    for pair in _re_encoded(_sound_files(content)):
        groups.merge(*pair)
    return np.array([groups[content[one.path]] for one in recordings], object)


def glances(recordings: list[Recording], clips: np.ndarray) -> list[Glance | None]:
    """What the search for copies saw of each recording's file. An array or an unreadable file has None."""
    content = {one.path: content_of(clip) for one, clip in zip(recordings, clips)}
    if not (files := _sound_files(content)):
        return [None] * len(recordings)
    with _memory(files) as known:
        _add_glances(files, known)
        return [Glance(*known[digest]) if (digest := content[one.path]) in known else None for one in recordings]


def _sound_files(content: dict[str, str]) -> dict[str, Recording]:
    files = {digest: Recording(path, path) for path, digest in sorted(content.items()) if suffix(path) != ".npy"}
    return dict(sorted(files.items()))


def _memory(files: dict[str, Recording]) -> AbstractContextManager[dict[str, Any]]:
    folder = os.path.dirname(min(one.path for one in files.values()))  # any that a later command will name too
    return remembered("sounds", Code.of(modules=[__name__]).digest, folder)


def _re_encoded(files: dict[str, Recording]) -> list[tuple[str, str]]:
    """Pairs of digests. Sketches propose them, and their samples decide."""
    if len(files) < 2:
        return []
    with _memory(files) as known:
        if (answer := fingerprint(list(files))) in known:
            return known[answer]
        _add_glances(files, known)
        sketches = {digest: Glance(*known[digest]).sketch for digest in files if digest in known}
        heard = [digest for digest, sketch in sketches.items() if sketch]
        pairs = [(heard[one], heard[other]) for one, other in similar_pairs([sketches[digest] for digest in heard])]
        verdicts = list(in_decoders(likeness.are_copies, [(files[one], files[other]) for one, other in pairs]))
        copies = [pair for pair, verdict in zip(pairs, verdicts) if verdict is True]
        # A file that can't be read now, which extraction names, may be readable next time.
        if files.keys() <= known.keys() and not any(isinstance(verdict, Unreadable) for verdict in verdicts):
            known[answer] = copies
        return copies


def _add_glances(files: dict[str, Recording], known: dict[str, Any]) -> None:
    new = [digest for digest in files if digest not in known]
    with console.progress("Looking for copies", len(new)) if len(new) > QUIETLY else nullcontext(int) as advance:
        for seen, digest in zip(in_decoders(likeness.glance, [(files[digest],) for digest in new]), new):
            if not isinstance(seen, Unreadable):
                known[digest] = list(seen)
            advance(1)


def similar_pairs(sketches: list[str]) -> list[tuple[int, int]]:
    """Each sketch with its nearest few. Sorted by bits drawn at random, copies lie side by side in some order."""
    if len(sketches) < 2:
        return []
    packed = np.frombuffer(bytes.fromhex("".join(sketches)), np.uint8).reshape(len(sketches), -1)
    bits, words, rng = np.unpackbits(packed.T, axis=0), packed.view(np.uint64), np.random.default_rng(0)
    found = []
    for _ in range(max(64, round(6 * len(sketches) ** 0.35))):  # among more sketches, a copy is less often beside it
        keys = np.ascontiguousarray(np.packbits(bits[rng.choice(len(bits), 32, replace=False)], axis=0).T)
        order = np.argsort(keys.view(">u4")[:, 0], kind="stable")
        for step in range(1, NEIGHBOURS + 1):
            one, other = order[:-step], order[step:]
            distance = np.bitwise_count(words[one] ^ words[other]).sum(1, dtype=int)
            near = distance <= MOST_DIFFERENT * likeness.BITS
            found += [np.c_[one, distance, other][near], np.c_[other, distance, one][near]]
        found = [_nearest(np.concatenate(found))]
    return sorted({(min(one, other), max(one, other)) for one, _, other in found[0].tolist()})


def _nearest(pairs: np.ndarray) -> np.ndarray:
    """Of rows (sketch, distance, other sketch), the first few for each sketch."""
    pairs = np.unique(pairs, axis=0)
    place = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return pairs[place < TRIED_FOR_EACH]
