"""A methods paragraph, from what a run recorded."""

from auricle.errors import listing
from auricle.evaluation.record import EnsembleRecord, RunRecord, unit_of
from auricle.evaluation.runs import Run
from auricle.reporting.tables import metric_title
from auricle.settings import Tree
from auricle.storage.provenance import Provenance

_PROTOCOLS = {
    "loso": "leave-one-subject-out cross-validation ({folds} folds)",
    "losgo": "leave-one-subject-group-out cross-validation ({folds} stratified groups)",
    "kfold": "stratified {folds}-fold cross-validation, grouped by {unit}",
    "folds": "the corpus's own {folds} folds",
    "split": "the corpus's own test split ({tested} recordings)",
    "nested": "nested cross-validation ({folds} outer folds), grouped by {unit} in both loops",
}
_HEADLINES = {
    "test split": "The search saw validation data only, and only its winner was scored on the test split.",
    "bias corrected": (
        "The score allows for that selection by choosing among the trials on random parts of the sample and scoring "
        "on the rest, after Tsamardinos et al. (2018)."
    ),
    "nested": "Each outer fold had a search of its own, on its training data.",
    "ensemble": "The searches saw only the training data of the folds that they served.",
}


def _encoder(settings: Tree) -> str:
    state = "fine-tuned " if settings["finetune"] else ""
    return (
        state
        + str(settings.get("network", settings["encoder"]))
        + (" (random weights)" if settings.get("weights") == "random" else "")
    )


def _listed(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {number}" for name, number in versions.items())


def _made(ways: list[Provenance]) -> str:
    return ", and partly ".join(
        f"in {way['precision']} on a {way['device']} with {_listed(way['versions'])} (code {way['code'][:8]})"
        for way in ways
    )


def _software(record: RunRecord) -> list[str]:
    """What computed the features and the fits, which may have been long before the run, and elsewhere."""
    features, fits = record["provenance"]["features"], record["provenance"]["fits"]
    if not fits:  # format 1 knows only what was installed when the run was scored
        return [f"Software: {_listed(record['versions'])}."]
    return [f"Features were computed {_made(features)}.", f"Models were fitted {_made(fits)}."]


def methods(run: Run) -> str:
    record = run.record
    experiment, data, training = record["experiment"], record["data"], record["experiment"]["training"]
    unit = unit_of(record)
    search = record.get("search")
    ensemble = search.get("ensemble") if search else None
    encoders = " and ".join(dict.fromkeys(_encoders_of(ensemble) or map(_encoder, experiment["inputs"].values())))
    protocol = _PROTOCOLS[experiment["protocol"]["name"]].format(
        **data | {"unit": unit, "folds": data["folds"] // data["repeats"]}
    )
    protocol += f", repeated {data['repeats']} times," * (data["repeats"] > 1)
    if record["kind"] == "train" and experiment["protocol"]["name"] != "split":
        protocol = f"one held-out fold ({data['tested']} recordings)"
    chunks = experiment["chunks"]
    sentences = [
        f"We evaluated the {experiment['model']['name']} model on {data['recordings']} recordings"
        + (f" from {data['subjects']} subjects" if data["subjects"] else "")
        + f", using {protocol}"
        + ("." if ensemble else f" and {data['seeds']} seed{'s' * (data['seeds'] > 1)}."),
        f"Recordings were cut into chunks of up to {chunks['seconds']:g} s with {chunks['overlap']:.0%} overlap and "
        f"encoded with {encoders}; a recording's chunks stayed in one fold, and their scores were averaged.",
    ]
    if data["evened"]:
        sentences.append(f"Each fold trained on as many {unit}s of each class as its smallest class had.")
    if record["parameters"] and not (search and search["headline"] == "nested"):
        watched = "accuracy" if training["monitor"] == "accuracy" and run.task.single_label else "loss"
        sentences.append(
            f"The network ({record['parameters']:,} parameters) was trained with AdamW (learning rate "
            f"{training['learning_rate']:.2g}, batches of up to {training['batch_size']}) for up to "
            f"{training['epochs']} epochs, and the {training['checkpoint']} epoch with the best "
            f"validation {watched} was kept."
        )
        if training.get("from_probe") and not any(one["finetune"] for one in experiment["inputs"].values()):
            sentences.append("It learnt what a ridge regression on the same features left, and added to that.")
    sentences += _alterations(experiment)
    if experiment["model"]["name"] in ("probe", "auto") and experiment["model"].get("penalty") is None:
        sentences.append(f"A probe is a ridge regression whose penalty was chosen by leaving each training {unit} out.")
    if "loss" in experiment:
        sentences.append(f"The loss was {experiment['loss']}.")
    if search and search["trials"]:
        raced = ", stopping trials that a paired test showed would not gain" if search["racing"] else ""
        sentences.append(
            f"Settings were chosen by {metric_title(search['metric']).lower()} among {len(search['trials'])} trials "
            f"proposed by TPE (Optuna {record['versions']['optuna']}){raced}. {_HEADLINES[search['headline']]}"
        )
    if ensemble:
        sentences.append(_ensemble(ensemble))
    sentences += [_scoring(run, unit), *_screening(record), *_controls(record, unit)]
    return " ".join([*sentences, *_software(record), *record["notes"]])


def _alterations(experiment: Tree) -> list[str]:
    sound, augment, sentences = experiment.get("sound", {}), experiment.get("augment"), []
    if sound.get("noise") is not None:
        sentences.append(
            f"White noise was added to all recordings at a signal-to-noise ratio of {sound['noise']:g} dB."
        )
    if sound.get("band"):
        sentences.append("The sound was filtered to {:g}-{:g} Hz.".format(*sound["band"]))
    if augment:
        kinds = [kind for kind in ("speed", "gain", "mask") if augment[kind]] + ["noise"] * (
            augment["noise"] is not None
        )
        sentences.append(f"Training chunks had {augment['copies']} augmented copies each ({listing(kinds)}).")
    return sentences


def _encoders_of(ensemble: EnsembleRecord | None) -> list[str]:
    members = [member["parameters"] for member in ensemble["members"]] if ensemble else []
    return [value for parameters in members for key, value in parameters.items() if key.endswith("encoder")]


def _ensemble(ensemble: EnsembleRecord) -> str:
    views = f"probes of {ensemble['views']} views of the encoders' layers, and " * bool(ensemble["views"])
    return (
        f"Each fold's prediction was the weighted mean of an ensemble, chosen on its training data among {views}"
        f"any trials, which were averaged over {ensemble['seeds']} seeds."
    )


def _scoring(run: Run, unit: str) -> str:
    if run.is_before_format_3:
        method = f"1,000 bootstrap resamples of {unit}s"
    else:
        method = f"a jackknife over {unit}s" + " (Korn and Graubard 1998)" * bool(run.task.classes)
    averaged = "A subject's recordings' scores were averaged. " if run.level == "subject" else ""
    return (
        f"{averaged}Metrics were computed by {run.level} on pooled held-out predictions and averaged over seeds, "
        f"with 95% intervals from {method}."
    )


def _screening(record: RunRecord) -> list[str]:
    if "calibration" not in record:
        return []
    sentences = [f"The positive class was {record['task']['positive']}."]
    if record["calibration"]["calibrated"]:
        point = record["experiment"]["operating_point"]
        threshold = f", and the threshold was set for {point}," if point else ""
        sentences.append(
            f"Probabilities were calibrated by Platt's method{threshold} in an inner cross-validation that left out "
            "each fold's test rows."
        )
    return sentences


def _controls(record: RunRecord, unit: str) -> list[str]:
    sentences = []
    if columns := record["experiment"].get("covariates"):
        sentences.append(f"The model's inputs included {listing(columns)} from the label table.")
    if test := record.get("permutation"):
        repeated = "search" if "search" in record else "evaluation"
        sentences.append(
            f"The whole {repeated} was repeated on {test['permutations']} permutations of the labels by {unit} "
            f"(p = {test['p_value']:.3g})."
        )
    return sentences
