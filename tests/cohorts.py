"""Generated patients, each with a voice of its own, as stored embeddings."""

import numpy as np

from support import write_table


def cohort(folder, ill, healthy, takes=3, signal=1.0, age_gap=0, age_in_sound=0, seed=0):
    rng, rows = np.random.default_rng(seed), []
    folder.mkdir(exist_ok=True)
    for subject in range(ill + healthy):
        is_ill, sex = subject < ill, rng.choice(["F", "M"])
        age, voice = int(rng.normal(40 + age_gap * is_ill, 9)), rng.normal(size=8)
        voice[:3] += signal * is_ill
        voice[-3:] += age_in_sound * (age - 50) / 15
        for take in range(takes):
            np.save(folder / f"{subject}_{take}.npy", voice + rng.normal(0, 0.5, 8))
            label = "ill" if is_ill else "healthy"
            rows.append([f"{subject}_{take}.npy", f"p{subject}", label, age, sex, take])
    columns = ["file", "subject", "label", "age", "sex", "take"]
    return write_table(folder / "labels.csv", [dict(zip(columns, row)) for row in rows])
