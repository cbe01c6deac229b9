"""A `with` block whose clean-up Ctrl-C cannot skip.

Python handles a signal on entering a function, so one that arrives during the block's last
statement is raised by `__exit__` before that has done anything. Here `__exit__` is C code that
resumes a generator, and the signal is raised there, inside its `try`.
"""

from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")


class _Exit:
    def __get__(self, block: Any, owner: object) -> Any:
        if block is None:  # `contextlib.ExitStack` looks it up on the class.
            return lambda block, *error: block.__exit__(*error)
        # `min` sends each of its arguments, and with equal keys returns the first: None.
        return partial(min, None, key=block._steps.send)


class Block(Generic[T]):
    """Runs a generator as `contextlib.contextmanager` does, but for how it ends.

    After its value, the generator calls `failed = yield from end_of_block()`. Once it has cleaned
    up, it calls `yield from linger()`.
    """

    def __init__(self, steps: Generator[Any, Any, None]) -> None:
        self._steps = steps

    def __enter__(self) -> T:
        try:
            value: T = next(self._steps)
        except BaseException:
            self._steps.close()
            raise
        return value

    if TYPE_CHECKING:

        def __exit__(self, *error: object) -> None: ...

    else:
        __exit__ = _Exit()


def end_of_block() -> Generator[int, object, bool]:
    """Say whether the block raised."""
    return (yield 0) is not None


def linger() -> Generator[int, object, None]:
    while True:
        yield 0
