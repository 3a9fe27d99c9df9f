"""Which device work runs on. The machine's cards are files in a folder, and CUDA is a stand-in with two cards."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import auricle
from auricle import cards, hardware
from auricle.errors import UserError
from auricle.models import Memory
from auricle.testing.generated import dataset_of, fits_of, labelled, places_of
from auricle.training.config import TrainingConfig
from support import CPU, train_here

NO_DRIVER = RuntimeError("Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU\nmore")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """With no card yet, and a process that has used none."""
    devices, pci = tmp_path / "dev", tmp_path / "pci"
    devices.mkdir(), pci.mkdir()
    monkeypatch.setattr(cards, "DEVICE_FILES", devices)
    monkeypatch.setattr(cards, "PCI_DEVICES", pci)
    monkeypatch.setattr(hardware, "_last", CPU)
    monkeypatch.setattr(hardware, "kept", {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def plug_in(vendor="0x10de", kind="0x030200", driver=None):
        (slot := pci / str(len(list(pci.iterdir())))).mkdir()
        (slot / "vendor").write_text(f"{vendor}\n")
        (slot / "class").write_text(f"{kind}\n")
        if driver:
            (slot / "driver").symlink_to(tmp_path / "drivers" / driver)

    return SimpleNamespace(devices=devices, plug_in=plug_in)


@pytest.fixture
def two_cards(machine, monkeypatch):
    """What was asked of CUDA, in order."""
    calls = []
    answers = {"is_available": True, "init": None, "device_count": 2, "current_device": 1}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "set_device", lambda place: calls.append(place.index))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: calls.append("freed"))
    monkeypatch.setattr(hardware, "_tried", lambda number: torch.device("cuda", number))
    return calls


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def device_when(card):
    with cards.given(card):
        return hardware.device()


@pytest.mark.parametrize(
    ("card", "present"),
    [
        ({}, True),
        ({"driver": "nouveau", "kind": "0x030000"}, True),
        ({"driver": "nvidia"}, False),  # a container that was given no card
        ({"driver": "vfio-pci"}, False),
        ({"vendor": "0x8086"}, False),
        ({"kind": "0x040300"}, False),  # a sound device
    ],
)
def test_what_counts_as_a_physical_card(machine, card, present):
    machine.plug_in(**card)
    (machine.devices / "nvidiactl").touch()
    assert cards.present() == present
    (machine.devices / "nvidia3").touch()
    assert cards.present()


def test_a_warm_worker_moves_to_each_card_that_it_is_given_and_frees_the_former(two_cards):
    assert device_when(0) == torch.device("cuda", 0)
    hardware.kept["features"] = torch.zeros(1)
    features = weakref.ref(hardware.kept["features"])
    assert device_when(0).index == 0 and features() is not None
    assert device_when(1).index == 1 and features() is None
    assert device_when("any").index == 1
    assert two_cards == [0, 0, "freed", 1, 1]


def test_a_declared_card_beyond_the_real_ones_is_refused(two_cards):
    with pytest.raises(UserError, match=r"GPU 2, but its machine has 2.*--num-gpus=2"):
        device_when(2)


@pytest.mark.parametrize("card", [0, 3, "any"])
def test_declared_cards_on_a_machine_with_none_mean_the_processor(machine, card):
    assert device_when(card) == CPU


def test_work_that_is_given_no_card_never_asks_cuda(machine, monkeypatch):
    machine.plug_in()
    for name in ("is_available", "init", "current_device", "set_device", "manual_seed_all", "get_rng_state"):
        monkeypatch.setattr(torch.cuda, name, raising(AssertionError(name)))
    model = Memory(width=8, heads=2)
    dataset = dataset_of(labelled(np.arange(30) % 2), model, np.random.default_rng(0).normal(size=(30, 1, 3, 4)))
    with cards.given(None):
        results = train_here(dataset, model, TrainingConfig(epochs=1), fits_of(dataset, places_of(dataset, "kfold")))
    assert all('"device": "CPU' in result.provenance for result in results)


@pytest.mark.parametrize("card", [0, "any"])
@pytest.mark.parametrize("error", [NO_DRIVER, AssertionError("Torch not compiled with CUDA enabled")])
def test_a_card_that_torch_cannot_use_is_an_error(machine, monkeypatch, card, error):
    machine.plug_in()
    monkeypatch.setattr(torch.cuda, "init", raising(error))
    with pytest.raises(UserError, match=rf"{str(error)[:25]}.*--set compute.gpus=0"):
        device_when(card)


def test_so_is_one_whose_first_kernel_fails(two_cards, monkeypatch):
    monkeypatch.setattr(hardware, "_tried", raising(RuntimeError("CUDA error: no kernel image is available")))
    with pytest.raises(UserError, match=r"no kernel image.*--set compute.gpus=0"):
        device_when(0)


@pytest.mark.parametrize(("named", "hidden"), [("", True), ("-1", True), ("NoDevFiles", True), ("1,0", False)])
def test_cards_that_are_hidden_on_purpose_are_no_error(machine, monkeypatch, named, hidden):
    machine.plug_in()
    monkeypatch.setattr(torch.cuda, "init", raising(NO_DRIVER))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    if hidden:
        assert device_when("any") == CPU
    else:
        with pytest.raises(UserError):
            device_when("any")


def test_a_card_that_torch_cannot_use_stops_training_but_not_prediction(machine, monkeypatch, vectors, small, capsys):
    options = {name: small[name] for name in ("model", "encoder", "local", "workspace")}
    model = auricle.train(vectors, set={"training.epochs": 1}, **options)["model"]
    expected = auricle.predict(model, [vectors.parent / "0.npy"])
    machine.plug_in()
    monkeypatch.setattr(torch.cuda, "init", raising(NO_DRIVER))
    assert auricle.predict(model, [vectors.parent / "0.npy"]) == expected
    assert "Predicting on the processor" in capsys.readouterr().err
    with pytest.raises(UserError, match="no NVIDIA driver"):
        auricle.evaluate(vectors, **small)
