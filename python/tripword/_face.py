"""What a guarded callable shows of itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

_CO_VARARGS, _CO_VARKEYWORDS = 0x4, 0x8

_OF_THE_FORWARDER = {"__code__", "__closure__"}
_OF_THE_MODEL = {
    *("__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__globals__", "__builtins__"),
    *("__annotations__", "__annotate__", "__type_params__"),
}

_FORWARDERS = {
    "plain": "def forwarder({parameters}): return {call}",
    "coroutine": "async def forwarder({parameters}): return await {call}",
    "generator": "def forwarder({parameters}): return (yield from {call})",
    "async_generator": """async def forwarder({parameters}):
        items = {call}
        step = items.asend(None)
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                step = items.asend((yield item))
            except GeneratorExit:
                await items.aclose()
                raise
            except BaseException as error:
                step = items.athrow(error)""",
}


def _any_callable(*args, **kwargs):  # type: ignore[no-untyped-def]
    pass


class Face:
    """Gives a guarded callable the attributes of a function, and those of what it guards.

    Its code and closure are those of a function of the same kind and parameters that makes the
    guarded call. So whatever copies a function by its parts, as cloudpickle does, copies the guard.
    """

    def __init__(self, function: object, kind: str, call: Callable[..., object]) -> None:
        self._function, self._kind, self._call = function, kind, call
        self._model: Any = function if isinstance(function, FunctionType) else _any_callable
        self._forwarder: object = None

    def __call__(self, name: str) -> object:
        if name in _OF_THE_FORWARDER:
            self._forwarder = self._forwarder or self._make_forwarder()
            return getattr(self._forwarder, name)
        if name in _OF_THE_MODEL:
            return getattr(self._model, name)
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(f"'function' object has no attribute {name!r}")
        return getattr(self._function, name)

    def _make_forwarder(self) -> object:
        code = self._model.__code__
        parameters, arguments = _parameters_and_arguments(code)
        forwarder = forwarders(self._kind, parameters, f"_guarded_({arguments})")(self._call)
        forwarder.__code__ = forwarder.__code__.replace(
            co_name=code.co_name, co_filename=code.co_filename, co_firstlineno=code.co_firstlineno
        )
        return forwarder


def _parameters_and_arguments(code: CodeType) -> tuple[str, str]:
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    args = [f"*{next(names)}"] if code.co_flags & _CO_VARARGS else []
    kwargs = [f"**{next(names)}"] if code.co_flags & _CO_VARKEYWORDS else []
    parameters = [*positional, *(args or ["*"] * bool(keywords)), *keywords, *kwargs]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    arguments = [*positional, *args, *(f"{name}={name}" for name in keywords), *kwargs]
    return ", ".join(parameters), ", ".join(arguments)


@functools.lru_cache(maxsize=256)
def forwarders(kind: str, parameters: str, call: str) -> Any:
    """Given `_guarded_`, it makes a function of that kind, which hands over to `call`."""
    forwarder = _FORWARDERS[kind].format(parameters=parameters, call=call)
    scope: dict[str, Any] = {}
    exec(f"def factory(_guarded_):\n    {forwarder}\n    return forwarder", scope)
    return scope["factory"]
