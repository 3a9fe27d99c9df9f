"""Generated corpora, small enough to run anywhere with no download. No result on them says anything of real data."""

import csv
import io
import wave
from collections.abc import Callable, Iterator

import numpy as np

from auricle.storage.workspace import Workspace

RATE = 16_000
FRAME_RATE = 8
EVENTS = {"hum": "steady", "hiss": "steady", "beep": "tonal", "chirp": "tonal", "knock": "sudden"}

Rows = Iterator[tuple[bytes, dict[str, object]]]  # a file's content, and its row of the table


def wav_bytes(samples: np.ndarray, rate: int = RATE) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def video_bytes(samples: np.ndarray, pictures: np.ndarray) -> bytes:
    import av

    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as container:
        video, audio = container.add_stream("mpeg4", FRAME_RATE), container.add_stream("aac", RATE, layout="mono")
        video.height, video.width = pictures.shape[1:3]
        for picture in pictures:
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        sound = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "fltp", "mono")
        sound.sample_rate = RATE
        container.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    return buffer.getvalue()


def clips(count: int = 240) -> Rows:
    """Half-second beats, each with a high or low tone and a red or blue picture.

    In "matched" clips high goes with red, and in "crossed" ones with blue. Neither stream alone tells which.
    """
    rng, time = np.random.default_rng(0), np.arange(RATE // 2) / RATE
    for number in range(count):
        crossed, high = number % 2, rng.permutation(np.arange(rng.choice([4, 6])) % 2)
        tones = [np.sin(2 * np.pi * (440, 1320)[beat] * rng.uniform(0.9, 1.1) * time) for beat in high]
        sound = 0.3 * np.concatenate(tones) + rng.normal(0, 0.05, len(high) * len(time))
        colours = np.array([[40, 60, 200], [200, 60, 40]])[np.repeat(high ^ crossed, FRAME_RATE // 2)]
        pictures = (colours[:, None, None] + rng.normal(0, 20, (len(colours), 32, 32, 3))).clip(0, 255).astype(np.uint8)
        split = ("train", "train", "train", "validation", "test")[number // 2 % 5]
        yield (
            video_bytes(sound, pictures),
            {"file": f"{number}.mp4", "label": ("matched", "crossed")[crossed], "split": split},
        )


def voices(subjects: int = 24, takes: int = 3) -> Rows:
    """Sustained vowels at a pitch of each subject's own. "rough" ones tend to be noisier and less steady."""
    rng, time = np.random.default_rng(0), np.arange(int(1.5 * RATE)) / RATE
    for subject in range(subjects):
        pitch, roughness = rng.uniform(100, 240), np.exp(rng.normal(subject % 2, 0.3))
        for take in range(takes):
            wobble = 0.01 * roughness * np.sin(2 * np.pi * rng.uniform(4, 7) * time)
            phase = 2 * np.pi * pitch * rng.uniform(0.97, 1.03) * np.cumsum(1 + wobble) / RATE
            sound = 0.1 * sum(np.sin(k * phase) / k for k in range(1, 12)) + rng.normal(0, 0.005 * roughness, len(time))
            row = {
                "file": f"s{subject:02}_{take}.wav",
                "subject": f"s{subject:02}",
                "label": ("clear", "rough")[subject % 2],
            }
            yield wav_bytes(sound), dict(row)


def soundscapes(count: int = 200) -> Rows:
    """Mixtures of five synthetic events, with a rating that is a noisy sum over those present."""
    rng, time = np.random.default_rng(0), np.arange(2 * RATE) / RATE
    for number in range(count):
        present, pitch = rng.random(len(EVENTS)) < 0.35, rng.uniform(0.9, 1.1)
        sounds = [
            np.sin(2 * np.pi * 100 * pitch * time),
            np.diff(rng.normal(0, 0.2, len(time) + 1)),
            np.sin(2 * np.pi * 1000 * pitch * time) * (time * 2 % 1 < 0.5),
            np.sin(2 * np.pi * pitch * (2500 + 3000 * (time % 0.25)) * (time % 0.25)),
            np.sin(2 * np.pi * 400 * pitch * time) * np.exp(-30 * (time % 0.5)) * 2,
        ]
        sound = (present * rng.uniform(0.08, 0.15, len(EVENTS))) @ np.stack(sounds) + rng.normal(0, 0.005, len(time))
        rating = 3 + present @ [1, 2, 2.5, -1, 0.5] + rng.normal(0, 0.3)
        split = ("train", "train", "train", "validation", "test")[number % 5]
        labels = ";".join(name for name, heard in zip(EVENTS, present) if heard)
        yield wav_bytes(sound), {"file": f"{number}.wav", "label": labels, "rating": f"{rating:.2f}", "split": split}


_HIERARCHY = {coarse: [name for name in EVENTS if EVENTS[name] == coarse] for coarse in EVENTS.values()}
DEMOS: dict[str, tuple[Callable[[], Rows], dict[str, object]]] = {
    "hetero": (clips, {"training.epochs": 20}),
    "memory": (voices, {}),
    "hgrl": (soundscapes, {"data.hierarchy": _HIERARCHY, "data.rating": "rating"}),
}


def write_corpus(rows: Rows, place: Workspace, folder: str) -> str:
    """Write the files, then their table, whose path is returned."""
    table = []
    for content, row in rows:
        place.write(f"{folder}/{row['file']}", content)
        table.append(row)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(table[0]))
    writer.writeheader()
    writer.writerows(table)
    place.write(f"{folder}/labels.csv", text.getvalue().encode())
    return place.path(f"{folder}/labels.csv")


def _is_whole(workspace: Workspace, folder: str) -> bool:
    files = workspace.files(folder)
    if (table := f"{folder}/labels.csv") not in files:
        return False
    listed = [row.get("file") for row in csv.DictReader(io.StringIO(workspace.read(table).decode()))]
    return bool(listed) and all(f"{folder}/{name}" in files for name in listed)


def demo_settings(family: str, workspace: Workspace) -> dict[str, object]:
    """Generate a model family's demo in the workspace, once, and give the settings to run it with."""
    (generate, settings), folder = DEMOS[family], f"demo/{family}"
    if not _is_whole(workspace, folder):
        write_corpus(generate(), workspace, folder)
    return {"data.path": workspace.path(f"{folder}/labels.csv"), "encoder": "mfcc", "search.trials": 12, **settings}
