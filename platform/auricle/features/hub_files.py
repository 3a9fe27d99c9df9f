"""Which files make up a Hugging Face model, and what they say of it. Nothing here needs torch or the network."""

import json
from pathlib import Path

from auricle.errors import UserError
from auricle.settings import Tree

CONFIG, PREPROCESSOR, PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
# A repository may hold its weights in several of these forms, and the first is enough. An index lists shards.
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_OF_PICTURES = {"image_processor_type", "image_mean", "do_resize"}


def read_json(path: Path) -> Tree:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} can't be read ({error}). Get it again.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no settings. Get it again.")
    return content


def shards(folder: Path, form: str) -> list[str]:
    """The files that hold the tensors of one of WEIGHTS."""
    if not form.endswith(".index.json"):
        return [form]
    places = read_json(folder / form).get("weight_map")
    names = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
    if not names or any(Path(name).name != name for name in names):
        raise UserError(f"{folder / form} must list the files beside it that hold the weights. Get it again.")
    return names


def missing_weights(folder: Path) -> list[str]:
    """Nothing if one form is whole, or else what the first form that is begun still lacks."""
    gaps = [_absent(folder, form) for form in WEIGHTS if (folder / form).is_file()]
    if not gaps:
        return [f"{WEIGHTS[0]} or {WEIGHTS[2]}"]
    return gaps[0] if all(gaps) else []


def weight_files(folder: Path) -> list[Path]:
    """One copy of the weights. A folder that has no standard form may have safetensors under other names."""
    begun = [form for form in WEIGHTS if (folder / form).is_file()]
    for form in begun:
        if not _absent(folder, form):
            return [folder / name for name in shards(folder, form)]
    return [] if begun else sorted(folder.glob("model*.safetensors"))


def _absent(folder: Path, form: str) -> list[str]:
    return [name for name in shards(folder, form) if not (folder / name).is_file()]


def model_type(folder: Path) -> str | None:
    kind = read_json(folder / CONFIG).get("model_type")
    return None if kind is None else str(kind)


def needs_preprocessor(folder: Path) -> bool:
    """Auricle has its own front end for Whisper, and timm's models, which have no type, need none."""
    return model_type(folder) not in (None, "whisper")


def layer_width(folder: Path) -> int | None:
    """If all layers have one. An adapter after the last may change it."""
    stated = read_json(folder / CONFIG)
    width = stated.get("hidden_size", stated.get("d_model"))
    is_even = not stated.get("add_adapter") or stated.get("output_hidden_size") in (None, width)
    return width if isinstance(width, int) and is_even else None


def preprocessor(folder: Path) -> Tree | None:
    """The settings that turn samples into the network's input, from where transformers takes them."""
    processor = read_json(folder / PROCESSOR) if (folder / PROCESSOR).is_file() else {}
    nested = processor.get("feature_extractor", processor.get("audio_processor"))
    if isinstance(nested, dict):
        return nested
    return read_json(folder / PREPROCESSOR) if (folder / PREPROCESSOR).is_file() else None


def why_not_for_sound(folder: Path) -> str | None:
    """What the small files alone show, so that such a model's weights need not be downloaded."""
    if (kind := model_type(folder)) is None:
        return f"its {CONFIG} has no model_type, so it is not a model for transformers"
    if not needs_preprocessor(folder):
        return None
    if (settings := preprocessor(folder)) is None:
        return f"this {kind} model has no settings for sound in {PREPROCESSOR} or {PROCESSOR}"
    if "sampling_rate" not in settings and _OF_PICTURES & settings.keys():
        return f"this {kind} model reads pictures"
    rate = settings.get("sampling_rate", 1)
    if not isinstance(rate, int | float) or rate < 1:
        return f"its sampling_rate is {rate!r}"
    return None


def not_an_encoder(name: str, cause: str) -> UserError:
    return UserError(
        f"{name} can't be used as an encoder of sound: {cause}. "
        "Name a whole model that can, such as openai/whisper-base or facebook/wav2vec2-base-960h."
    )
