"""Classes that the folds can't learn or can't score, found before any training."""

from collections import defaultdict

import numpy as np

from auricle.corpus.corpus import Corpus
from auricle.errors import UserError, listing
from auricle.evaluation.folds import Fold


def class_gaps(corpus: Corpus, folds: list[Fold], groups: np.ndarray) -> list[str]:
    """What the score will owe to the folds rather than to the model. Where it would owe all, that is an error."""
    classes, labels = np.array(corpus.task.classes, object), corpus.labels
    if not len(classes):
        return []
    unit = "recording" if corpus.subjects is None else "subject"
    total, tested, unlearnt = labels.sum(0), np.zeros(len(classes), bool), defaultdict(list)
    for fold in folds:
        in_test = labels[fold.test].sum(0)
        tested |= in_test > 0
        is_lacking = total - in_test - labels[fold.validation].sum(0) == 0
        for column in np.flatnonzero(is_lacking & (in_test > 0)):
            unlearnt[column].append(fold.name)
    alone = [column for column in unlearnt if len(np.unique(groups[labels[:, column] > 0])) == 1]
    elsewhere = [column for column in unlearnt if column not in alone]

    notes = []
    if alone:
        notes.append(
            f"The classes {listing(classes[alone])} have one {unit} each, so they are never trained on when tested."
        )
    if elsewhere:
        where = listing(dict.fromkeys(name for column in elsewhere for name in unlearnt[column]), 5)
        notes.append(f"The classes {listing(classes[elsewhere])} are tested, but not trained on, in the folds {where}.")
    if not tested.all():
        notes.append(f"The test rows lack the classes {listing(classes[~tested])}, so the score says nothing of them.")
    can_be_scored = tested.sum() - len(unlearnt)
    if corpus.task.single_label and (can_be_scored < 2 or can_be_scored < len(unlearnt)):
        raise UserError(
            f"{' '.join(notes)} That leaves too little to score. Check --label and --subject, merge classes with "
            "--rename OLD=NEW, or choose another --protocol."
        )
    remedy = ["Such classes count as missed; --rename merges classes, and data.classes leaves some out."]
    return notes + remedy * bool(unlearnt)
