"""MFCC images through VGG-16 the stock way: a librosa and torch loop over files, in one process for each core.

python -m stock.extract FOLDER RESULT.npy
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def _embed(files: list[Path]) -> np.ndarray:
    import librosa
    import timm
    import torch

    torch.set_num_threads(1)
    network = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    mean, deviation = (np.float32(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    vectors = []
    for file in files:
        mfcc = librosa.feature.mfcc(y=librosa.load(file)[0], n_mfcc=32)
        planes = [mfcc, librosa.feature.delta(mfcc), librosa.feature.delta(mfcc, order=2)]
        image = (np.stack([(plane - plane.min()) / np.ptp(plane) for plane in planes]) - mean) / deviation
        with torch.inference_mode():
            vectors.append(network.features(torch.from_numpy(image)[None]).mean((0, 2, 3)).numpy())
    return np.stack(vectors)


if __name__ == "__main__":
    paths, cores = sorted(Path(sys.argv[1]).glob("*.wav")), os.cpu_count() or 1
    with ProcessPoolExecutor(cores) as pool:
        np.save(sys.argv[2], np.concatenate(list(pool.map(_embed, np.array_split(paths, cores)))))
