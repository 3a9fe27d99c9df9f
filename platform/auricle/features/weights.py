"""Finding pretrained weights: at their publisher, on the hub, or in the user's folder."""

import glob
import shutil
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

from auricle.console import say
from auricle.errors import UserError, first_line, listing
from auricle.features import hub_files
from auricle.features.hub_files import CONFIG, PREPROCESSOR, PROCESSOR, WEIGHTS
from auricle.storage.digests import digests
from auricle.storage.files import cache_folder, is_writable
from auricle.storage.keys import fingerprint

# Saved models hold pins, so these count whether or not they are read.
_ALWAYS_PINNED = (CONFIG, PREPROCESSOR, "model*.safetensors*")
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
    of_sound: bool = False  # for transformers, and refused if it takes something else

    def published(self, pin: str | None) -> Path:
        from huggingface_hub.constants import HF_HUB_CACHE

        # The cache comes first, so a model that is here is used without a word to the hub.
        usual, spare = Path(HF_HUB_CACHE), cache_folder() / "hub"
        lacking: list[str] = []
        for cache in (usual, spare):
            if (folder := self._cached(cache, pin)) and not (lacking := self._lacking(folder)):
                self._check_kind(folder, self.repository)
                return folder
        say(f"Downloading {self.repository} from Hugging Face")
        try:
            return self._download(usual if is_writable(usual) else spare, pin)
        except UserError:
            raise
        except Exception as error:
            partly = f", and the copy here lacks {listing(lacking, 3)}" if lacking else ""
            raise UserError(
                f"{self.repository} could not be downloaded ({first_line(error)}){partly}. "
                f"Check the name and the connection, or download it elsewhere and {_OTHER_WAYS}"
            ) from None

    def _cached(self, cache: Path, pin: str | None) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = (try_to_load_from_cache(self.repository, name, cache, pin) for name in (CONFIG, *WEIGHTS))
        return next((Path(path).parent for path in found if isinstance(path, str)), None)

    def _lacking(self, folder: Path) -> list[str]:
        if not (folder / CONFIG).is_file():
            return [CONFIG]
        if self.of_sound and hub_files.needs_preprocessor(folder) and hub_files.preprocessor(folder) is None:
            return [f"{PREPROCESSOR} or {PROCESSOR}"]
        return hub_files.missing_weights(folder)

    def _download(self, cache: Path, pin: str | None) -> Path:
        """The settings first, and then one copy of the weights from the same commit. What is cached stays."""
        import huggingface_hub as hub

        def fetch(names: list[str], revision: str | None) -> Path:
            patterns = list(map(glob.escape, names))
            return Path(
                hub.snapshot_download(self.repository, revision=revision, cache_dir=cache, allow_patterns=patterns)
            )

        folder = fetch([CONFIG, PREPROCESSOR, PROCESSOR], pin)
        commit = folder.name
        offered = hub.HfApi().list_repo_files(self.repository, revision=commit)
        if CONFIG not in offered:
            raise UserError(f"{self.repository} has no {CONFIG}. Name a model that transformers or timm saved.")
        self._check_kind(folder, self.repository)
        form = next((form for form in WEIGHTS if form in offered), None)
        if form and hub_files.missing_weights(folder):
            fetch([form], commit)
            fetch(hub_files.shards(folder, form), commit)
        if lacking := self._lacking(folder):
            raise UserError(f"{self.repository} has no {listing(lacking, 3)}. Name a model that has its weights.")
        return folder

    def _check_kind(self, folder: Path, name: str) -> None:
        if self.of_sound and (cause := hub_files.why_not_for_sound(folder)):
            raise hub_files.not_an_encoder(name, cause)

    def inside(self, place: Path) -> Path:
        usual = (place / self.repository, place / Path(self.repository).name, place)
        folders = [folder for folder in usual if (folder / CONFIG).is_file()]
        if not folders:
            raise UserError(f"{place} holds no {CONFIG} and {WEIGHTS[0]} of {self.repository}. Put both there.")
        for folder in folders:
            if hub_files.weight_files(folder):
                self._check_kind(folder, f"{self.repository} in {folder}")
                return folder
        lacking = listing(hub_files.missing_weights(folders[0]), 3)
        raise UserError(f"{folders[0]} holds no {lacking} of {self.repository}. Put all of its weights there.")

    def pin(self, path: Path, published: bool) -> str:
        if published:
            return path.name  # the commit
        files = {file for pattern in _ALWAYS_PINNED for file in path.glob(pattern)} | {*hub_files.weight_files(path)}
        if self.of_sound and hub_files.needs_preprocessor(path) and path / PREPROCESSOR not in files:
            files.add(path / PROCESSOR)
        return fingerprint(list(digests(sorted(map(str, files))).values()))
