"""The manual's `sh` and `python` blocks, run in order. `console` blocks need real data, or are tested elsewhere."""

import glob
import re
import shlex

import pytest

from auricle.cli import main
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.cluster
def test_the_documented_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    blocks = [block for page in PAGES for block in re.findall(r"(?s)```(sh|python)\n(.*?)```", page.read_text())]
    assert len(blocks) > 8
    scope = {"__name__": "__main__"}
    for language, block in sorted(blocks, key=lambda block: "workspace free" in block[1]):
        if language == "python":
            exec(block, scope)
        for line in block.splitlines() if language == "sh" else ():
            program, *words = shlex.split(line, comments=True)
            with pytest.raises(SystemExit) as ended:
                main([name for word in words for name in (glob.glob(word) if "*" in word else [word])])
            assert (program, ended.value.code) == ("auricle", 0), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower(), anchor
