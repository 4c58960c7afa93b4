"""Keeps calls working that name an argument as an earlier release did."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def formerly(**names: str) -> Callable[[_Function], _Function]:
    """`@formerly(flags="settings")` takes `flags=` for `settings=`."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def accepting(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **{names.get(key, key): x for key, x in kwargs.items()})

        vars(accepting)["former_names"] = names
        return cast(_Function, accepting)

    return decorate


def former_attribute(name: str) -> Any:
    """Another name for the attribute `name`."""
    return property(lambda self: getattr(self, name), lambda self, x: setattr(self, name, x))
