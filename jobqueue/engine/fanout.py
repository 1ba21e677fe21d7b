"""Decorators that make a function of one store work on a namespace that has several.

    @from_all(sum)
    def count(store: Store, span: Span) -> int: ...

Given a store that stands only for itself, they just call the function.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from itertools import chain
from typing import Any, Concatenate, ParamSpec, TypeVar

from jobqueue.engine.store import Store

_P = ParamSpec("_P")
_T = TypeVar("_T")
_K = TypeVar("_K")
_Query = Callable[Concatenate[Store, _P], _T]


def from_all(
    merge: Callable[[list[Any]], Any], *, complete: bool = False
) -> Callable[[_Query[_P, _T]], _Query[_P, _T]]:
    """Calls each store that answers, and merges the list of results.

    With `complete`, it then raises `Unavailable` if any was left out.
    """

    def decorate(function: _Query[_P, _T]) -> _Query[_P, _T]:
        @wraps(function)
        def on_all(store: Store, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
            results = [function(each, *args, **kwargs) for each in store.every()]
            if complete:
                store.require_all()
            return results[0] if len(results) == 1 else merge(results)

        return on_all

    return decorate


def where_found(function: _Query[_P, _T]) -> _Query[_P, _T]:
    """For a function whose next argument is an id. None or False means that a store lacks it."""

    @wraps(function)
    def search(store: Store, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        for each in store.stores_of(str(args[0])):
            result = function(each, *args, **kwargs)
            if result is not None and result is not False:
                break
        return result

    return search


def joined(results: Iterable[Iterable[_T]]) -> Iterator[_T]:
    return chain.from_iterable(results)


def added(results: Iterable[Mapping[_K, Any]]) -> dict[_K, Any]:
    """A merge of tables of numbers, or of tables of such tables."""
    total: dict[_K, Any] = {}
    for result in results:
        for key, value in result.items():
            if isinstance(value, Mapping):
                total[key] = added([total.get(key, {}), value])
            else:
                total[key] = total.get(key, 0) + value
    return total
