"""The type of ``breaker(fallback=...)``, which checks the function that it is applied to."""

# mypy: disable-error-code="overload-overlap"

from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
)
from typing import (
    Any,
    Concatenate,
    Generic,
    NoReturn,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Answer = TypeVar("_Answer", covariant=True)
_Fallback = TypeVar("_Fallback", covariant=True)
_Function = TypeVar("_Function", bound=Callable[..., object])

_Answers: TypeAlias = Callable[Concatenate[Any, _P], _R]

class TakesAnything(Protocol[_Answer]):
    def __call__(self, error: Any, /, *args: object) -> _Answer: ...

class Checked(Generic[_Fallback]):
    # To call a union is to satisfy each member: one checks, and one keeps the function's type.
    __call__: _Fits[_Fallback] | _Keeps

class _Unknown:
    """Only `Any` is one."""

class _Keeps:
    def __call__(self, function: _Function, /) -> _Function: ...

class _Fits(Generic[_Fallback]):
    """A checker reads the fallback first, so it is the function that must fit."""

    @overload
    def __call__(
        self: _Fits[_Answers[_P, _Unknown]], function: Callable[_P, object], /
    ) -> Callable[..., NoReturn]: ...
    @overload
    def __call__(
        self: _Fits[_Answers[_P, Collection[NoReturn]]], function: Callable[_P, object], /
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _Fits[_Answers[_P, None]], function: Callable[_P, Awaitable[object]], /
    ) -> Callable[_P, Coroutine[Any, Any, None]]: ...
    @overload
    def __call__(
        self: _Fits[_Answers[_P, None]], function: Callable[_P, object], /
    ) -> Callable[_P, None]: ...
    @overload
    def __call__(
        self: _Fits[_Answers[_P, int]],
        function: Callable[_P, float | Awaitable[float | None] | None],
        /,
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _Fits[_Answers[_P, Awaitable[_R]]], function: Callable[_P, Awaitable[_R | None]], /
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _Fits[_Answers[_P, Iterable[_R]]],
        function: Callable[_P, Iterator[_R] | AsyncIterator[_R]],
        /,
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _Fits[_Answers[_P, str]],
        function: Callable[_P, str | Awaitable[str | None] | None],
        /,
    ) -> NoReturn: ...
    @overload
    def __call__(
        self: _Fits[_Answers[_P, _R]], function: Callable[_P, _R | Awaitable[_R | None] | None], /
    ) -> NoReturn: ...
