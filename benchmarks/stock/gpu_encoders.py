"""Mean embeddings the stock way: transformers' feature extractor and model, on batches of clips."""

import numpy as np
import torch
import transformers

BATCH = 32


@torch.inference_mode()
def embed(folder: str, files: list[str], device: torch.device) -> np.ndarray:
    """`files` hold samples at 16 kHz, all of one length."""
    kind = torch.bfloat16 if device.type == "cuda" else torch.float32
    prepare = transformers.AutoFeatureExtractor.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder, dtype=kind)
    whisper = network.config.model_type == "whisper"
    network, vectors = (network.encoder if whisper else network).to(device), []
    for at in range(0, len(files), BATCH):
        clips = [np.load(file) for file in files[at : at + BATCH]]
        inputs = prepare(clips, sampling_rate=16_000, return_tensors="pt", device=str(device))
        frames = network(inputs[prepare.model_input_names[0]].to(device, kind)).last_hidden_state
        # Whisper pads each clip to 30 s, and has a frame for each 320 samples.
        vectors.append((frames[:, : len(clips[0]) // 320] if whisper else frames).float().mean(1))
    return torch.cat(vectors).cpu().numpy()
