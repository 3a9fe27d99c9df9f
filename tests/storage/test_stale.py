"""A result is reused when, and only when, nothing that it depends on has changed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import auricle
from auricle import UserError, models
from support import ROOT, flags, run_json, scores, trained, write_table

PLUGIN = """
import torch
from auricle import features, models
{imports}

class Scaled(torch.nn.Linear):
    def forward(self, inputs):
        {late_import}
        return {scale} * super().forward(inputs["audio"].values[:, 0])

@models.register
class Own(models.ModelConfig):
    name = "own"

    def build(self, widths, task):
        return Scaled(widths["audio"], task.outputs)
"""


def write_plugin(folder, scale="1", imports="", late_import=""):
    (folder / "plugin.py").write_text(PLUGIN.format(scale=scale, imports=imports, late_import=late_import))
    return {"model": "own", "plugin": [folder / "plugin.py"]}


@pytest.fixture(params=["local", "ray"])
def anywhere(request, small):
    """Warm workers could hold on to old code too."""
    return small | {"local": request.param == "local"}


def test_editing_a_plugin_there_and_back_in_one_process(vectors, anywhere, tmp_path):
    first, second, third = (auricle.evaluate(vectors, **anywhere | write_plugin(tmp_path, scale)) for scale in "191")
    assert list(map(trained, (first, second, third))) == [3, 3, 0]
    assert third["run"] == first["run"] and not np.allclose(scores(first), scores(second), atol=0.01)


@pytest.mark.parametrize(
    "parts",
    [
        {"imports": "import helper", "scale": "helper.scale()"},
        {"imports": "from helper import scale", "scale": "scale()"},
        {"late_import": "from helper import scale", "scale": "scale()"},
        {"late_import": "import parts.deep", "scale": "parts.deep.SCALE"},
    ],
    ids=["module", "function", "inside a function", "package"],
)
@pytest.mark.cluster
def test_editing_a_module_that_a_plugin_imports(vectors, anywhere, tmp_path, parts):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "__init__.py").touch()
    (tmp_path / "helper.py").write_text("def scale():\n    from parts.deep import SCALE\n    return SCALE\n")
    results = []
    for scale in "191":
        (tmp_path / "parts" / "deep.py").write_text(f"SCALE = {scale}\n")
        results.append(auricle.evaluate(vectors, **anywhere | write_plugin(tmp_path, **parts)))
    assert list(map(trained, results)) == [3, 3, 0]
    assert not np.allclose(scores(results[0]), scores(results[1]), atol=0.01)


def test_redefining_a_class(vectors, anywhere):
    def evaluate(scale):
        class Scaled(torch.nn.Linear):
            def forward(self, inputs):
                return scale * super().forward(inputs["audio"].values[:, 0])

        @models.register
        class Redefined(models.ModelConfig):
            name = "redefined"

            def build(self, widths, task):
                return Scaled(widths["audio"], task.outputs)

        return auricle.evaluate(vectors, **anywhere | {"model": "redefined"})

    first, second, third = map(evaluate, (1, 9, 1))
    assert list(map(trained, (first, second, third))) == [3, 3, 0]
    assert not np.allclose(scores(first), scores(second), atol=0.01)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [("+ 1e-6", "+ 1e-2", "encoder 'bands'"), ("functional.glu(", "functional.glu(-", "model 'gated'")],
)
def test_predict_refuses_an_edited_plugin(voices, quick, tmp_path, old, new, part):
    plugin, file = Path(shutil.copy(ROOT / "docs" / "plugin.py", tmp_path)), Path(voices).with_name("s00_0.wav")
    options = quick | {"model": "gated", "encoder": "bands", "plugin": [plugin], "set": {"training.epochs": 1}}
    model, source = auricle.train(voices, **options)["model"], plugin.read_text()
    expected = auricle.predict(model, [file], plugin=[plugin])
    plugin.write_text(source.replace(old, new))
    with pytest.raises(UserError, match=f"code of the {part} is not what the model was trained with"):
        auricle.predict(model, [file], plugin=[plugin])
    plugin.write_text(source + "\n\ndef unrelated():\n    pass\n")
    assert auricle.predict(model, [file], plugin=[plugin]) == expected


@pytest.fixture
def own_copy(tmp_path):
    """A copy of the package to edit, and the environment in which it is the one that is imported."""
    package = shutil.copytree(Path(auricle.__file__).parent, tmp_path / "copy" / "auricle")
    return package, os.environ | {"PYTHONPATH": str(package.parent)}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_editing_auricle_itself(voices, small, own_copy):
    package, environment = own_copy

    def evaluate():
        result = run_json("evaluate", voices, *flags(small | {"encoder": "mfcc"}), env=environment)
        return result["run"], len(list(small["workspace"].glob("features/*"))), trained(result)

    first = evaluate()
    for name in ("reporting/tables.py", "cli/terminal.py", "models/hetero/network.py", "features/networks/vgg.py"):
        (package / name).write_text((package / name).read_text() + "EDITED = True\n")
    assert evaluate() == (first[0], 1, 0)
    edit(package / "models/memory/network.py", "(features + recalled) * 0.5", "(features + recalled) * 0.4")
    assert evaluate()[1:] == (1, 3)
    edit(package / "training/loop.py", "losses.sum(), rate", "losses.sum(), 2 * rate")
    assert evaluate()[1:] == (1, 3)
    edit(package / "features/networks/spectral.py", "self.bands(samples), 80", "self.bands(samples), 60")
    assert evaluate()[1:] == (2, 3)


def test_an_edit_under_a_running_process_is_refused(vectors, small, own_copy):
    package, environment = own_copy
    options = json.dumps(small | {"model": "majority"}, default=str)
    call = f"auricle.evaluate({str(vectors)!r}, **json.loads({options!r}))"
    change = f"print('EDITED = 1', file=open({str(package / 'training/estimators.py')!r}, 'a'), flush=True)"
    program = f"import auricle, json; {call}; {change}; {call}"
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "estimators.py changed after Auricle was imported" in done.stderr


def test_a_run_shows_the_fits_that_were_last_trained(vectors, small, tmp_path):
    """Like a GPU's, this model's fits come out otherwise each time."""
    options = small | write_plugin(tmp_path, scale=f"float(open({str(tmp_path / 'scale')!r}).read())")
    results = []
    for scale in ("1", "-1"):
        (tmp_path / "scale").write_text(scale)
        results.append((auricle.evaluate(vectors, **options), auricle.train(vectors, **options)))
        shutil.rmtree(small["workspace"] / "fits")
    for old, new in zip(*results):
        assert trained(new) and not np.allclose(scores(old), scores(new), atol=0.01)
        assert old["metrics"]["roc_auc"] != new["metrics"]["roc_auc"]
    assert len(list(small["workspace"].glob("models/*/model.safetensors"))) == 2


@pytest.mark.parametrize(
    "changes",
    [{"protocol": "loso"}, {"protocol": "losgo"}, {"subject": "none"}, {"shuffle_labels": 0}, {"model": "forest"}],
    ids=str,
)
def test_neither_the_order_of_rows_nor_the_names_of_files_change_anything(vectors, small, tmp_path, changes):
    table = pd.read_csv(vectors).sample(frac=1, random_state=0)
    renamed = {name: f"take {at}.npy" for at, name in enumerate(table["file"])}
    for name, new in renamed.items():
        shutil.copy(vectors.parent / name, tmp_path / new)
    shuffled = write_table(tmp_path / "labels.csv", table.replace({"file": renamed}))
    first, second = (auricle.evaluate(one, **small | changes) for one in (vectors, shuffled))
    assert trained(second) == 0 and (first["levels"], first["by_class"]) == (second["levels"], second["by_class"])
    before, after = (pd.read_parquet(one["predictions"]) for one in (first, second))
    assert list(after["file"]) == list(renamed.values())  # each run lists the rows as its table did
    pd.testing.assert_frame_equal(before.replace({"file": renamed}).iloc[table.index].reset_index(drop=True), after)


def test_a_shuffled_table_replays_a_sweep(vectors, small, tmp_path):
    table = pd.read_csv(vectors).sample(frac=1, random_state=0)
    shuffled = write_table(tmp_path / "labels.csv", table.assign(file=f"{vectors.parent}/" + table["file"]))
    first, second = (auricle.sweep(one, trials=4, **small) for one in (vectors, shuffled))
    assert trained(second) == 0 and (first["metrics"], first["search"]) == (second["metrics"], second["search"])


def test_the_methods_cite_what_made_the_fits(vectors, small):
    first = auricle.evaluate(vectors, **small | {"set": small["set"] | {"training.precision": "float32"}})
    (path,) = small["workspace"].glob("fits/memory-*")
    made = json.loads(pd.read_parquet(path)["provenance"][0])
    assert (made["precision"], made["versions"]["torch"]) == ("float32", torch.__version__.partition("+")[0])
    assert first.provenance["fits"] == [made] and made["code"][:8] in first.methods

    import pyarrow as pa
    import pyarrow.parquet as pq

    for file in path.iterdir():  # as if another machine had trained them
        table, elsewhere = pq.read_table(file), made | {"device": "GPU (L4)", "versions": {"torch": "2.14.0"}}
        column = pa.array([json.dumps(elsewhere)] * len(table))
        pq.write_table(table.set_column(table.column_names.index("provenance"), "provenance", column), file)
    second = auricle.evaluate(vectors, **small | {"set": small["set"] | {"training.precision": "float32"}})
    assert trained(second) == 0 and "fitted in float32 on a GPU (L4) with torch 2.14.0" in second.methods
