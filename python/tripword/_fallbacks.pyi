"""The type of ``breaker(fallback=...)``, which checks the function that it is applied to.

The two checkers need different words for that.
"""

from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
)
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeAlias, TypeVar, overload

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Fallback = TypeVar("_Fallback", covariant=True)
_Function = TypeVar("_Function", bound=Callable[..., object])

_Answers: TypeAlias = Callable[Concatenate[Any, _P], _R]

class _ByMypy(Generic[_Fallback]):
    """mypy reads the fallback first, so the function must fit that."""

    @overload
    def __call__(
        self: _ByMypy[_Answers[_P, Collection[NoReturn] | None]], function: Callable[_P, object], /
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _ByMypy[_Answers[_P, int]],
        function: Callable[_P, float | Awaitable[float | None] | None],
        /,
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _ByMypy[_Answers[_P, Awaitable[_R]]], function: Callable[_P, Awaitable[_R | None]], /
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _ByMypy[_Answers[_P, Iterable[_R]]],
        function: Callable[_P, Iterator[_R] | AsyncIterator[_R]],
        /,
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _ByMypy[_Answers[_P, _R]], function: Callable[_P, _R | Awaitable[_R | None] | None], /
    ) -> NoReturn: ...

class _Keeps:
    def __call__(self, function: _Function, /) -> _Function: ...

class _ByPyright(Generic[_Fallback]):
    """pyright solves a constructor's `cls` together with its arguments."""

    @overload
    def __new__(  # type: ignore[misc]
        cls: type[_ByPyright[_Answers[_P, _R | Awaitable[_R]]]],
        function: Callable[_P, Coroutine[Any, Any, _R]],
        /,
    ) -> Callable[_P, Coroutine[Any, Any, _R]]: ...
    @overload
    def __new__(  # type: ignore[misc]
        cls: type[_ByPyright[_Answers[_P, _R]]], function: Callable[_P, _R], /
    ) -> Callable[_P, _R]: ...

MYPY = False
if MYPY:
    # To call a union is to satisfy both its members.
    Checked: TypeAlias = _ByMypy[_Fallback] | _Keeps
else:
    Checked: TypeAlias = type[_ByPyright[_Fallback]]
