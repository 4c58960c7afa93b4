"""Lists what a program may rely on. `python -m tests.surface` prints it for a release to keep."""

import ast
import dataclasses
import importlib
import inspect
import json
from pathlib import Path


def parameters(function):
    return [
        [x.name, x.kind.name, "required" if x.default is x.empty else _plain(x.default)]
        for x in inspect.signature(function).parameters.values()
        if x.name != "self"
    ]


def flags(kind):
    return {
        field.name: {"default": field.default, "choices": list(field.metadata["choices"])}
        for field in dataclasses.fields(kind)
    }


def _plain(value):
    return value if isinstance(value, bool | int | float | str | None) else "optional"


def _defined(body):
    """The public names that some statements define, as opposed to import."""
    for node in body:
        targets = getattr(node, "targets", [getattr(node, "target", None)])
        names = [x.id for x in targets if isinstance(x, ast.Name)] or [getattr(node, "name", "_")]
        yield from ((name, node) for name in names if name[0] != "_" or name == "__call__")


def describe(root):
    """By dotted name: a callable's parameters, or None for a value."""
    names, scripts = {}, {}
    for path in sorted([*root.glob("*.py"), *root.glob("pert_lib/**/*.py")]):
        dotted = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        module = importlib.import_module(dotted)
        if hasattr(module, "main"):
            scripts[dotted] = flags(module.Flags)
        for name, node in _defined(ast.parse(path.read_text()).body):
            value, is_class = getattr(module, name), isinstance(node, ast.ClassDef)
            has_init = is_class and inspect.isfunction(value.__init__)
            is_called = has_init or isinstance(node, ast.FunctionDef)
            names[f"{dotted}:{name}"] = parameters(value) if is_called else None
            for member, _ in _defined(node.body if is_class else ()):
                if hasattr(value, member):
                    method = getattr(value, member)
                    is_called = inspect.isfunction(method) or inspect.ismethod(method)
                    names[f"{dotted}:{name}.{member}"] = parameters(method) if is_called else None
    return {"names": names, "flags": scripts}


if __name__ == "__main__":
    for part, entries in describe(Path.cwd()).items():
        for name, entry in entries.items():
            print(json.dumps([part, name, entry]))
