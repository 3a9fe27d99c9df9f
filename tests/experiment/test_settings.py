import pytest

from auricle import UserError
from auricle.api.request import Request

CLEAN = "data: {path: labels.csv}\nmodel: {name: memory, slots: 4}\ntraining: {learning_rate: 0.0001}\nseeds: 10\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\na.wav,no\nb.wav,yes\n")
    for name in ("a.wav", "b.wav"):
        (tmp_path / name).touch()

    def experiment(content, **options):
        (tmp_path / "run.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Request.read({"source": tmp_path / "run.yaml", "workspace": tmp_path / "w", **options}).resolve()

    return experiment


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" {path: labels.csv}", "\n\tpath:\xa0labels.csv"),
        ("# Zoë's\n---\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("0.0001", "1e-4").replace("10\n", "010\n"),
        CLEAN.replace("labels.csv", ".\\labels.csv").replace("memory", "Memory") + "protocol:\n",
        "data: labels.csv\nmodel: memory\nmodel.slots: '4'\ntraining.learning_rate: 1.0E-4\nSeeds: 10",
    ],
)
def test_an_experiment_file_as_people_type_it(read, content):
    assert read(content).dump() == read(CLEAN).dump()


def test_class_names_stay_text(read):
    assert read("data: {path: labels.csv, classes: [yes, no]}").data.classes == ["yes", "no"]


def test_defaults_then_preset_then_file_then_command_line(read):
    found = read(CLEAN + "preset: paper\n", seeds=2, set={"model.slots": 6})
    assert (found.model.heads, found.model.width, found.training.learning_rate) == (4, 512, 0.0001)
    assert (found.model.slots, found.seeds, found.inputs["second"].encoder.name) == (6, 2, "vgg16")


def test_choosing_encoders(read):
    def names(**options):
        return [
            getattr(v.encoder, "network", v.encoder.name) for v in read("data: labels.csv", **options).inputs.values()
        ]

    assert names() == ["openai/whisper-base", "resnet18.a1_in1k"]
    assert names(encoder="mfcc", preset="paper") == ["mfcc", "pixels"]
    assert names(encoder="openai/whisper-tiny") == ["openai/whisper-tiny", "resnet18.a1_in1k"]
    assert names(encoder="mfcc", set={"inputs.video": "timm/resnet50"}) == ["mfcc", "resnet50"]


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("trainig: {}", "no setting 'trainig'.*Did you mean 'training'"),
        ("model.heads: 7", "multiple of the heads"),
        ("training.epochs: many", "training.epochs = 'many'"),
        ("inputs.audio: mfcc", "no input 'audio'"),
        ("inputs.first: {encoder: mfcc, finetune: true}", "can't be fine-tuned"),
        ("seeds: 3", "'seeds' is given twice"),
        ("plugin: evil.py", "no setting 'plugin'"),
        ("tracking: http://127.0.0.1:1", "can't name a server"),
        ("name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (BOMB, "past the limit"),
        ("name: " + "[" * 500, "past the limit"),
    ],
)
def test_a_mistake_is_named(read, extra, message):
    with pytest.raises(UserError, match=message):
        read(CLEAN + extra)
