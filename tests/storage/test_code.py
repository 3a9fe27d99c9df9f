"""Which changes to a user's code change its digest."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from auricle import UserError
from auricle.storage import code
from auricle.storage.code import Code

CELL = """
import dataclasses, enum, functools, threading
import numpy as np, torch
from sklearn.svm import SVC

WIDTH, TABLE, WEIGHTS, NAMES, LOCK = 8, np.ones(3), torch.ones(2), {"a", "b", "c"}, threading.Lock()
CLASSIFIER, UNUSED = SVC(C=2), 1

class Kind(enum.Enum):
    WIDE = 5

@dataclasses.dataclass
class Sizes:
    hidden: int = 16

@functools.cache
def cached(power=2):
    return WIDTH ** power

def recursive(n):
    return [recursive(at) for at in range(n)] + [lambda: 7]

halved = functools.partial(max, 0.5)

class Base(torch.nn.Module):
    depth = 3

    @property
    def gain(self):
        return 1.5

    @staticmethod
    def shift():
        return 0.25

class Net(Base):
    @torch.no_grad()
    def forward(self, x):
        with LOCK:  # a comment
            return torch.relu(x), cached(), TABLE, WEIGHTS, NAMES, CLASSIFIER, Kind.WIDE, Sizes(), recursive(1), halved
"""


def digest(source):
    exec(source, scope := {"__name__": "__main__"})
    return Code.of(scope["Net"]).digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 8,", "= 9,"),
        ("np.ones", "np.zeros"),
        ("torch.ones", "torch.zeros"),
        ('"c"', '"d"'),
        ("C=2", "C=3"),
        ("WIDE = 5", "WIDE = 6"),
        ("= 16", "= 17"),
        ("power=2", "power=3"),
        ("lambda: 7", "lambda: 8"),
        ("max, 0.5", "min, 0.5"),
        ("depth = 3", "depth = 4"),
        ("1.5", "2.5"),
        ("0.25", "0.75"),
        ("torch.relu", "torch.tanh"),
        ("Base(torch.nn.Module)", "Base(torch.nn.Identity)"),
        ("torch.no_grad", "torch.enable_grad"),
    ],
)
def test_whatever_the_code_reaches_counts(old, new):
    assert old in CELL and digest(CELL.replace(old, new)) != digest(CELL)


@pytest.mark.parametrize(("old", "new"), [("a comment", "another"), ("C=2), 1", "C=2), 2"), ("\nclass", "\n\n\nclass")])
def test_what_it_does_not_reach_does_not(old, new):
    assert old in CELL and digest(CELL.replace(old, new)) == digest(CELL)


def test_another_process_finds_the_same_digest():
    program = f"{CELL}\nfrom auricle.storage.code import Code\nprint(Code.of(Net).digest)"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == digest(CELL)


def test_a_librarys_release_counts_but_not_its_patches(monkeypatch):
    def with_torch(version):
        monkeypatch.setattr(code, "library_version", lambda name: version if name == "torch" else "1.0")
        return Code.of(modules=["auricle.training.networks"]).digest

    assert with_torch("2.14.1") == with_torch("2.14.2+cpu") != with_torch("2.15.0")


def test_a_worker_with_other_code_refuses_the_work():
    here = Code.of(modules=["auricle.training.loop"])
    elsewhere = replace(here, files=here.files | {"auricle.training.loop": "0"})
    with pytest.raises(UserError, match=r"another version of auricle\.training\.loop"), elsewhere.running():
        pass
