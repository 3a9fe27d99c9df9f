"""Speech Commands (Warden 2018): a folder for each word, and files named SPEAKER_nohash_TAKE."""

from auricle.corpus.pattern import Pattern

BACKGROUND, AFTER_SPEAKER = "_background_noise_/", "_nohash_"


def without_background(files: list[str], notes: list[str]) -> list[str]:
    words = [name for name in files if f"/{BACKGROUND}" not in f"/{name}"]
    if 0 < len(words) < len(files):
        notes.append(f"The {len(files) - len(words)} recordings in {BACKGROUND} are noise to mix in, and no class.")
    return words or files


def speakers(files: list[str], pattern: Pattern | None) -> dict[str, list[str]]:
    names = [name.rpartition("/")[2] for name in files]
    if (pattern and "subject" in pattern.names) or not all(AFTER_SPEAKER in name for name in names):
        return {}
    return {"subject": [name.partition(AFTER_SPEAKER)[0] for name in names]}
