"""The manual runs, its links lead somewhere, and it names everything public."""

import re
import runpy
import sys
from pathlib import Path

import jax
import pytest

import jaxglm as jg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text(code_of(page))
    x64 = jax.config.jax_enable_x64
    try:
        assert "jg" in runpy.run_path(str(script), run_name="__main__")
    finally:
        jax.config.update("jax_enable_x64", x64)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#\s]+\.\w+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text()))
    public = {*jg.__all__, *(name for name in dir(jg.Fit) if not name.startswith(("_", "tree_")))}
    assert public - words == set()


def test_the_tour(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tour.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "scripts/tour.py"), run_name="__main__")
    gaps = re.findall(r"(?:gradient|Hessian) (\d\.\de[-+]\d+)", output := capsys.readouterr().out)
    assert len(gaps) >= 10 and max(map(float, gaps[:10])) < 1e-10
    assert re.search(r"1,000,000 × 50: .* converged", output)
    assert len(list(tmp_path.glob("*.png"))) == 3
