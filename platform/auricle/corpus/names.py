"""What people usually call columns, folders and splits."""

import re

FILE_COLUMNS = (
    *("file", "filename", "filepath", "path", "audio", "audiofile", "audiopath", "audiofilename", "slicefilename"),
    *("fname", "wav", "wavfile", "video", "videofile", "videopath", "clip", "recording", "embedding"),
    *("audiofilepath", "wavpath", "wavfilename", "relativepath", "soundfile", "videofilepath"),
)
PEOPLE = (
    *("subject", "speaker", "participant", "patient", "client", "actor", "talker", "person", "individual", "user"),
    *("volunteer", "singer", "reader", "child", "infant", "subj", "spkr", "spk"),
)
# A column named just so more often holds something else, such as 0 and 1.
_ONLY_WITH_A_SUFFIX = ("client", "user", "reader", "child", "infant")
USUAL_COLUMNS = {
    "label": ("label", "labels", "class", "classes", "category", "eventlabels", "eventlabel", "tags", "target"),
    "subject": tuple(
        who + suffix
        for who in PEOPLE
        for suffix in ("", "id", "no", "nr", "num", "number", "code", "name")
        if suffix or who not in _ONLY_WITH_A_SUFFIX
    ),
    "split": ("split", "subset", "partition"),
    "fold": ("fold",),
    "rating": ("annoyance",),
    "coarse": ("coarse",),
}
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devel"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
# Such as Actor_01, spk3, sub-07, p225 and id10001.
PERSON = re.compile(rf"(?:{'|'.join(PEOPLE)}|sub|pat|pt|sp|id|[sp])[ _-]?\d+", re.IGNORECASE)


def simplify(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", name).casefold()


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+", name)]


def side_in(name: str) -> str | None:
    """The one split that a name such as dev-clean, test_audio or trainset mentions."""
    sides = {SPLITS.get(re.sub(r"(set|list|data|files?)$", "", word)) for word in words(name)} - {None}
    return sides.pop() if len(sides) == 1 else None
