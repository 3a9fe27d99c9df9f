"""The filter, the noise and augmented copies."""

from itertools import pairwise

import librosa
import numpy as np
import pytest
import torch

import auricle
from auricle import UserError
from auricle.corpus.demo import wav_bytes
from auricle.execution import worker
from auricle.features.catalog import Mfcc
from auricle.features.sound import Augment, Sound
from support import scores, tone, trained, write_table

RATE = 16_000


def level(samples):
    return 10 * np.log10(np.square(samples).mean())


@pytest.mark.parametrize(
    ("band", "passed"), [("100-1000 Hz", [400]), ([0, 1000], [20, 400]), ("100,99999", [400, 5000])]
)
def test_a_band_passes_only_its_own_tones(band, passed):
    for hertz in (20, 400, 5000):
        filtered = Sound.parse({"band": band}, "sound").filtered(tone(2, hertz=hertz), RATE)[4000:-4000]
        change = level(filtered) - level(tone(2, hertz=hertz))
        assert abs(change) < 0.1 if hertz in passed else change < -50
    assert len(Sound(band=(100, 1000)).filtered(np.ones(1), RATE)) == 1


def test_noise_has_its_ratio_and_depends_only_on_the_sound():
    noisy = Sound(noise=6).noisy(tone())
    assert level(tone()) - level(noisy - tone()) == pytest.approx(6, abs=0.2)
    assert np.array_equal(noisy, Sound(noise=6).noisy(tone()))


def copies(**amounts):
    return [copy.altered(tone(), RATE) for copy in Augment.parse({"copies": 3} | amounts, "augment").each_copy()]


def test_each_alteration_does_what_it_says():
    for copy, speed in zip(copies(speed=0.2), (0.8, 1.2, 1)):
        assert len(copy) == pytest.approx(RATE / speed, abs=1)
        assert np.abs(np.fft.rfft(copy)).argmax() * RATE / len(copy) == pytest.approx(440 * speed, abs=2)
    gains = [level(copy) - level(tone()) for copy in copies(gain=6)]
    assert max(map(abs, gains)) <= 6 and np.ptp(gains) > 1
    assert all(9.8 < level(tone()) - level(copy - tone()) < 30.2 for copy in copies(noise=10))
    for copy in copies(mask=0.3):
        changed = np.flatnonzero(copy != tone())
        assert 0 < np.ptp(changed) < 0.3 * RATE and not copy[changed].any()


def test_mfccs_of_heart_sounds_equal_librosas():
    samples = np.random.default_rng(0).normal(0, 0.1, 8000).astype("f4")
    ours = Mfcc(rate=4000).build()(torch.from_numpy(samples)[None])[0, :, :32]
    expected = librosa.feature.mfcc(y=samples, sr=4000, n_mfcc=32, n_fft=368, hop_length=92)
    np.testing.assert_allclose(ours.T, expected, atol=2e-3)
    assert Mfcc(rate=4000).timing() == (0, 0.023)


@pytest.fixture(scope="module")
def whistles(tmp_path_factory):
    """Each of eight subjects whistles at a pitch of its own, which its copies keep. Recordings have several chunks."""
    folder, rows = tmp_path_factory.mktemp("whistles"), []
    for subject in range(8):
        for take in range(2):
            samples = tone(1.1 + 0.5 * take, hertz=300 * 1.4**subject)
            (folder / f"{subject}_{take}.wav").write_bytes(wav_bytes(samples))
            rows.append({"file": f"{subject}_{take}.wav", "subject": f"s{subject}", "label": "ab"[subject % 2]})
    return write_table(folder / "labels.csv", rows)


AUGMENTED = {"chunks.seconds": 0.6, "augment": {"speed": 0.02, "gain": 3, "mask": 0.1}, "protocol.folds": 2}


@pytest.mark.parametrize("model", ["probe", "memory", "hetero", "linear"])
def test_no_copy_of_a_held_out_recording_is_trained_on(whistles, tmp_path, monkeypatch, model):
    """Rows are told apart by the pitch in their own features, not by the bookkeeping under test."""
    fits, fit_groups = [], worker._fit_groups

    def noting(job, features, own, allowance):
        column = next(iter(features.values()))
        loudest = [column.values[start:end].mean(0).argmax() for start, end in pairwise(column.offsets)]
        fits.extend((fit, np.array(loudest)) for fit in own)
        return fit_groups(job, features, own, allowance)

    monkeypatch.setattr(worker, "_fit_groups", noting)
    options = {"model": model, "encoder": "logmel", "protocol": "kfold", "seeds": 1, "positive": "a", "permutations": 1}
    auricle.evaluate(whistles, set=AUGMENTED | {"training.epochs": 1}, local=True, workspace=tmp_path, **options)
    assert len(fits) > 4
    for fit, pitch in fits:
        chunks, learnt = len(pitch) // 3, fit.learnable(len(pitch))
        assert (fit.train >= chunks).sum() == 2 * (fit.train < chunks).sum() == 2 * len(fit.train) / 3
        assert max(fit.test.max(), fit.validation.max()) < chunks
        for rows, held_out in [(learnt, fit.test), (fit.train, fit.validation)]:
            assert np.abs(pitch[rows][:, None] - pitch[held_out]).min() > 1
        assert all(np.ptp(pitch[fit.units == unit]) <= 1 for unit in set(fit.units))


def test_copies_are_stored_once_change_the_fits_and_are_reported(whistles, tmp_path):
    def evaluate(**augment):
        settings = AUGMENTED | {"augment": augment}
        return auricle.evaluate(whistles, model="probe", encoder="mfcc", set=settings, local=True, workspace=tmp_path)

    plain, one, two = evaluate(), evaluate(copies=1), evaluate(copies=2)
    assert len(list(tmp_path.glob("features/*"))) == 3 and trained(evaluate(copies=2)) == 0
    assert plain["data"]["chunks"] == two["data"]["chunks"] == len(two.chunks) / 3
    assert not scores(plain).equals(scores(one)) and not scores(one).equals(scores(two))
    assert "2 augmented copies" in two.methods and "augmented" not in plain.methods


@pytest.mark.cluster
def test_pictures_are_their_own_copies(clips, quick):
    settings = {"augment": {"copies": 1, "speed": 0.1}, "training.epochs": 1, "model.width": 8}
    assert auricle.evaluate(clips, set=settings, seeds=1, **quick)["experiment"]["inputs"].keys() == {"audio", "video"}


def test_a_saved_model_filters_as_in_training(whistles, tmp_path):
    settings = {"sound.band": [400, 1500], "inputs.first.rate": 4000, "augment.gain": 3}
    run = auricle.train(whistles, model="probe", encoder="mfcc", set=settings, local=True, workspace=tmp_path)
    predicted = auricle.predict(run.model, [whistles.parent / name for name in run.recordings["file"]])
    np.testing.assert_allclose(predicted.table["score_a"], run.recordings["score_a"], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sound.band": [400, 25]}, "from a lower frequency"),
        ({"sound.band": [12_000, 15_000]}, "hears up to 11025 Hz"),
        ({"augment.sped": 0.1}, "Did you mean 'speed'"),
        ({"augment.speed": 0.1, "encoder": "precomputed"}, "precomputed reads none"),
        ({"layer": 2}, "mfcc has no layers"),
    ],
)
def test_what_can_not_work_is_refused(whistles, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        auricle.evaluate(whistles, model="probe", set={"encoder": "mfcc"} | settings, local=True, workspace=tmp_path)
