"""A program written against a release keeps working: its imports, calls and flags."""

import importlib
import inspect
import json
import pkgutil

import pytest

import pert_lib
from tests import support, surface

RELEASED = [
    json.loads(line)
    for path in sorted(support.ROOT.glob("tests/fixtures/surface-*.jsonl"))
    for line in path.read_text().splitlines()
]

# With no `pooling`, a sentence-transformers model gave other vectors than it was trained to give.
CORRECTED = ["pert_lib.api:Model.embed has another default for pooling"]


def changes(name, before):
    """What an old call would trip over."""
    function = pkgutil.resolve_name(name)
    if before is None:
        return
    owner = function.__init__ if inspect.isclass(function) else function
    renamed, now = getattr(owner, "former_names", {}), surface.parameters(function)
    by_name = {parameter[0]: (index, *parameter[1:]) for index, parameter in enumerate(now)}
    for index, (old_name, kind, default) in enumerate(before):
        place, new_kind, new_default = by_name.pop(renamed.get(old_name, old_name), [None] * 3)
        if new_kind is None or (kind != "KEYWORD_ONLY" and new_kind != kind):
            yield f"{name} lost {old_name}"
        elif kind == "POSITIONAL_OR_KEYWORD" and place != index:
            yield f"{name} moved {old_name}"
        elif default not in ("required", new_default):
            yield f"{name} has another default for {old_name}"
    for new_name, (_, kind, default) in by_name.items():
        if default == "required" and not kind.startswith("VAR"):
            yield f"{name} now needs {new_name}"


def test_every_released_name_takes_the_calls_that_it_took():
    names = [(name, before) for part, name, before in RELEASED if part == "names"]
    assert len(names) > 400
    assert [change for entry in names for change in changes(*entry)] == CORRECTED


def test_a_break_would_be_noticed():
    argument = ["path", "POSITIONAL_OR_KEYWORD", "required"]
    assert not list(changes("pert_lib.files:is_file", [argument]))
    assert list(changes("pert_lib.files:is_file", [["name", *argument[1:]]]))
    assert list(changes("pert_lib.files:hidden", [argument]))


@pytest.mark.parametrize(
    ("script", "before"), [pytest.param(*x[1:], id=x[1]) for x in RELEASED if x[0] == "flags"]
)
def test_every_released_flag_has_its_default_and_its_choices(script, before):
    now = surface.flags(importlib.import_module(script).Flags)
    assert {name: now[name]["default"] for name in before} == {
        name: flag["default"] for name, flag in before.items()
    }
    assert all(set(flag["choices"]) <= set(now[name]["choices"]) for name, flag in before.items())


def test_a_former_name_reaches_its_argument():
    from pert_lib import files

    assert files.expand(str(support.VOCAB), flag="vocab_file") == [str(support.VOCAB)]


def test_the_public_modules_say_what_they_offer():
    tops = [path.stem for path in support.ROOT.glob("*.py")]
    for name in (*tops, "pert_lib", "pert_lib.api", "pert_lib.cli", "pert_lib.settings"):
        module = importlib.import_module(name)
        assert all(hasattr(module, offered) for offered in module.__all__)
    assert pert_lib.__version__.count(".") == 2
    assert (support.ROOT / "pert_lib/py.typed").exists()
