"""Finding pretrained weights: at their publisher, on the hub, or in the user's folder."""

import shutil
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

from auricle.console import say
from auricle.errors import UserError
from auricle.storage.digests import digests
from auricle.storage.files import cache_folder, is_writable
from auricle.storage.keys import fingerprint

_HUB_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
_OTHER_WAYS = "name its folder with --set weights=FOLDER. `--encoder mfcc` needs no download."


@dataclass(frozen=True)
class Download:
    """One checkpoint file. `url` is None where the publisher has no stable address."""

    file: str
    url: str | None
    source: str

    def published(self, pin: str | None) -> Path:
        path = cache_folder() / "weights" / self.file
        if path.exists():
            return path
        if self.url is None:
            raise UserError(f"The weights {self.file} are not here. Get them from {self.source}, and {_OTHER_WAYS}")
        say(f"Downloading {self.url}")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with urllib.request.urlopen(self.url, timeout=60) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError("the connection closed early")
            return partial.replace(path)
        except OSError as error:
            raise UserError(
                f"{self.url} could not be downloaded ({error}). Get {self.file} from {self.source}, and {_OTHER_WAYS}"
            ) from None
        finally:
            partial.unlink(missing_ok=True)

    def inside(self, place: Path) -> Path:
        if not (path := place if place.is_file() else place / self.file).is_file():
            raise UserError(f"{path} does not exist. Get it from {self.source}, and put it there.")
        return path

    def pin(self, path: Path, published: bool) -> str:
        return digests([str(path)])[str(path)]


@dataclass(frozen=True)
class HubModel:
    repository: str

    def published(self, pin: str | None) -> Path:
        import huggingface_hub as hub
        from huggingface_hub.constants import HF_HUB_CACHE

        # The cache comes first, so a model that is here is used without a word to the hub.
        usual, spare = Path(HF_HUB_CACHE), cache_folder() / "hub"
        for cache in (usual, spare):
            names = ("model.safetensors", "config.json")
            cached = [hub.try_to_load_from_cache(self.repository, name, cache, pin) for name in names]
            if all(isinstance(path, str) for path in cached):
                return Path(str(cached[0])).parent
        cache = usual if is_writable(usual) else spare
        say(f"Downloading {self.repository} from Hugging Face")
        try:
            folder = Path(
                hub.snapshot_download(self.repository, revision=pin, cache_dir=cache, allow_patterns=_HUB_FILES)
            )
        except Exception as error:
            cause = str(error).strip().splitlines()[0]
            raise UserError(
                f"{self.repository} could not be downloaded ({cause}). Check the name, or download it elsewhere and "
                + _OTHER_WAYS
            ) from None
        return self.inside(folder)

    def inside(self, place: Path) -> Path:
        for folder in (place / self.repository, place / Path(self.repository).name, place):
            if (folder / "config.json").is_file() and any(folder.glob("model*.safetensors")):
                return folder
        raise UserError(f"{place} holds no config.json and model.safetensors of {self.repository}. Put both there.")

    def pin(self, path: Path, published: bool) -> str:
        if published:
            return path.name  # the commit
        files = sorted(str(file) for pattern in _HUB_FILES for file in path.glob(pattern))
        return fingerprint(list(digests(files).values()))
