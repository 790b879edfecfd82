"""The examples in the docs run, and print what their comments say."""

import re
from pathlib import Path

import pytest

import fastdp

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python\n" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    exec(compile(code, page.name, "exec"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: (.*)$", (ROOT / "docs/reference.md").read_text("utf-8"))
    items = [getattr(home, name) for home in (fastdp, fastdp.learning, fastdp.problems) for name in home.__all__]
    assert {f"{item.__module__}.{item.__name__}" for item in items if callable(item)} <= set(listed)
