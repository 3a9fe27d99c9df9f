"""Finding the files of a corpus that hold the same recording: byte for byte, or re-encoded."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from auricle import console
from auricle.corpus import likeness
from auricle.corpus.decoder import in_decoders
from auricle.corpus.likeness import Glance
from auricle.corpus.locate import bare
from auricle.corpus.media import Recording, Unreadable
from auricle.storage.code import Code
from auricle.storage.digests import digests
from auricle.storage.files import Spread, in_slices, require_visible
from auricle.storage.keys import content_of, fingerprint
from auricle.storage.memo import remembered

QUIETLY = 1000  # so many files take a few seconds
JOBS_FOR_A_TASK = 500
NEIGHBOURS = 3
MOST_DIFFERENT = 0.3  # the share of a sketch's bits; unrelated recordings differ in half
TRIED_FOR_EACH = 4


def sound_keys(
    recordings: list[Recording], hashed: Mapping[str, str] | None = None, spread: Spread | None = None
) -> np.ndarray:
    """For each recording, a key that its file shares with its copies alone: the digest of one of them."""
    content = digests((recording.path for recording in recordings), hashed, spread)
    leaders = _leaders(_re_encoded(_sound_files(content), spread))
    return np.array([leaders.get(digest := content[one.path], digest) for one in recordings], object)


def _leaders(pairs: list[tuple[str, str]]) -> dict[str, str]:
    """For each member of a pair, the one that stands for all that it is linked to."""
    if not pairs:
        return {}
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(member for pair in pairs for member in pair)
    for pair in pairs:
        groups.merge(*pair)
    return {member: groups[member] for member in groups}


def glances(recordings: list[Recording], clips: np.ndarray) -> list[Glance | None]:
    """What the search for copies saw of each recording's file. An array or an unreadable file has None."""
    content = {one.path: content_of(clip) for one, clip in zip(recordings, clips)}
    if not (files := _sound_files(content)):
        return [None] * len(recordings)
    with _memory(files) as known:
        _add_glances(files, known, spread=None)
        return [Glance(*known[digest]) if (digest := content[one.path]) in known else None for one in recordings]


def _sound_files(content: dict[str, str]) -> dict[str, Recording]:
    sounds = sorted(path for path in content if not bare(path).lower().endswith(".npy"))
    files = {content[path]: Recording(path, path) for path in sounds}
    return dict(sorted(files.items()))


def _memory(files: dict[str, Recording]) -> AbstractContextManager[dict[str, Any]]:
    folder = os.path.dirname(min(one.path for one in files.values()))  # any that a later command will name too
    return remembered("sounds", Code.of(modules=[__name__]).digest, folder)


def _re_encoded(files: dict[str, Recording], spread: Spread | None) -> list[tuple[str, str]]:
    """Pairs of digests. Sketches propose them, and their samples decide."""
    if len(files) < 2:
        return []
    with _memory(files) as known:
        if (answer := fingerprint(list(files))) in known:
            return known[answer]
        _add_glances(files, known, spread)
        sketches = {digest: Glance(*known[digest]).sketch for digest in files if digest in known}
        heard = [digest for digest, sketch in sketches.items() if sketch]
        pairs = [(heard[one], heard[other]) for one, other in similar_pairs([sketches[digest] for digest in heard])]
        verdicts = list(_decoded(likeness.are_copies, [(files[one], files[other]) for one, other in pairs], spread))
        copies = [pair for pair, verdict in zip(pairs, verdicts) if verdict is True]
        # A file that can't be read now, which extraction names, may be readable next time.
        if files.keys() <= known.keys() and not any(isinstance(verdict, Unreadable) for verdict in verdicts):
            known[answer] = copies
        return copies


def _add_glances(files: dict[str, Recording], known: dict[str, Any], spread: Spread | None) -> None:
    new = [digest for digest in files if digest not in known]
    with console.progress("Looking for copies", len(new)) if len(new) > QUIETLY else nullcontext(int) as advance:
        glanced = _decoded(likeness.glance, [(files[digest],) for digest in new], spread)
        for count, (seen, digest) in enumerate(zip(glanced, new), 1):
            if not isinstance(seen, Unreadable):
                known[digest] = list(seen)
            if count % JOBS_FOR_A_TASK == 0 or count == len(new):  # as they arrive, or the time left would be far off
                advance(count % JOBS_FOR_A_TASK or JOBS_FOR_A_TASK)


def _decoded(function: Callable[..., Any], jobs: list[tuple[Recording, ...]], spread: Spread | None) -> Iterator[Any]:
    """Each job's result, or its `Unreadable`."""
    if spread is None or len(jobs) <= QUIETLY:
        return in_decoders(function, jobs)
    return chain.from_iterable(spread(partial(_on_worker, function), in_slices(jobs, JOBS_FOR_A_TASK)))


def _on_worker(function: Callable[..., Any], jobs: Sequence[tuple[Recording, ...]]) -> list[Any]:
    for recording in chain.from_iterable(jobs):
        require_visible(recording.path)
    return list(in_decoders(function, jobs, processes=1))


def similar_pairs(sketches: list[str]) -> list[tuple[int, int]]:
    """Each sketch with its nearest few. Sorted by bits drawn at random, copies lie side by side in some order."""
    if len(sketches) < 2:
        return []
    packed = np.frombuffer(bytes.fromhex("".join(sketches)), np.uint8).reshape(len(sketches), -1)
    bits, words = np.ascontiguousarray(np.unpackbits(packed, axis=1).T), packed.view(np.uint64).T.copy()
    rng = np.random.default_rng(0)
    found = []
    for _ in range(max(64, round(6 * len(sketches) ** 0.35))):  # among more sketches, a copy is less often beside it
        order = _sorted_by(bits[rng.choice(len(bits), 32, replace=False)])
        ordered = words.take(order, axis=1)
        for step in range(1, NEIGHBOURS + 1):
            distances = np.bitwise_count(ordered[:, :-step] ^ ordered[:, step:]).sum(0, dtype=np.int16)
            near = np.flatnonzero(distances <= MOST_DIFFERENT * likeness.BITS)
            one, distance, other = order[near], distances[near], order[near + step]
            found += [np.c_[one, distance, other], np.c_[other, distance, one]]
        found = [_nearest(np.concatenate(found))]
    return sorted({(min(one, other), max(one, other)) for one, _, other in found[0].tolist()})


def _sorted_by(bits: np.ndarray) -> np.ndarray:
    """The order of the columns of [32, sketches], read as numbers. Equal ones keep their order."""
    keys = np.zeros(bits.shape[1], np.uint32)
    for bit in bits:
        keys = keys << 1 | bit
    return np.argsort(keys.astype(np.uint64) << 32 | np.arange(len(keys), dtype=np.uint64))


def _nearest(pairs: np.ndarray) -> np.ndarray:
    """Of rows (sketch, distance, other sketch), the first few for each sketch."""
    pairs = np.unique(pairs, axis=0)
    place = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return pairs[place < TRIED_FOR_EACH]
