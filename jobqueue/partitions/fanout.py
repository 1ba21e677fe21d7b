"""Decorators that make a function of one store work on a whole namespace.

    @from_all(sum)
    def count(store: Store, span: Span) -> int: ...

Given a single partition, or a namespace without partitions, they just call the function.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from itertools import chain
from typing import Any, Concatenate, ParamSpec, TypeVar

from jobqueue.engine.store import Store
from jobqueue.model.errors import Unavailable
from jobqueue.partitions.namespace import Namespace, Partition

_P = ParamSpec("_P")
_T = TypeVar("_T")
_K = TypeVar("_K")
_Query = Callable[Concatenate[Store, _P], _T]


def reachable(store: Store) -> list[Store]:
    """The stores to ask, for a merge that no decorator fits. `missing` names the others."""
    if not isinstance(store, Namespace):
        return [store]
    found: list[Store] = list(store.reachable())
    if store.partitions and not found:
        raise store.incomplete()
    return found or [store]


def missing(store: Store) -> list[int]:
    """The partitions that the last query had to leave out."""
    return store.missing if isinstance(store, Namespace) else []


def require_all(store: Store, done: str = "") -> None:
    """`done` says what an action has achieved in the partitions that did answer."""
    if isinstance(store, Namespace) and store.missing:
        sequel = f" In the others, {done}. Repeat this later." if done else ""
        raise Unavailable(f"{store.incomplete()}{sequel}")


def from_all(
    merge: Callable[[list[Any]], Any], *, complete: bool = False
) -> Callable[[_Query[_P, _T]], _Query[_P, _T]]:
    """Calls each partition that answers, and merges the list of results.

    With `complete`, it then raises `Unavailable` if any was left out.
    """

    def decorate(function: _Query[_P, _T]) -> _Query[_P, _T]:
        @wraps(function)
        def on_all(store: Store, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
            results = [function(each, *args, **kwargs) for each in reachable(store)]
            if complete:
                require_all(store)
            return results[0] if len(results) == 1 else merge(results)

        return on_all

    return decorate


def where_found(function: _Query[_P, _T]) -> _Query[_P, _T]:
    """For a function whose next argument is an id: the first result that is not None.

    It never takes a partition that is down for one that lacks the id.
    """

    @wraps(function)
    def search(store: Store, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        if not isinstance(store, Namespace) or not store.partitions:
            result = function(store, *args, **kwargs)
            # That call may be the one that has shown the namespace to have partitions.
            if result is not None or not isinstance(store, Namespace) or not store.partitions:
                return result
        id = str(args[0])
        for partition in _places_to_look(store, id):
            if (result := function(partition, *args, **kwargs)) is not None:
                store.add_hint(id, partition.number)
                return result
        require_all(store)
        return result

    return search


def _places_to_look(namespace: Namespace, id: str) -> Iterator[Partition]:
    """Each comes twice, since a job may be forwarded to one that has just been asked."""
    hinted = namespace.hints.get(id, ())
    yield from sorted(namespace.reachable(), key=lambda each: each.number not in hinted)
    namespace.connect()  # It may also be in one that has just been added.
    yield from namespace.reachable()


def has_new_partitions(store: Store) -> bool:
    """Reads the layout anew. Plain commands, unlike scripts, would not notice a change."""
    if not isinstance(store, Namespace):
        return False
    known = store.layout.partitions
    store.connect()
    return store.layout.partitions > known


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
