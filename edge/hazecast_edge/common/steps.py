"""Long computations as generators, which yield wherever the event loop may serve its sockets."""

from collections.abc import Generator

type Steps[T] = Generator[None, None, T]  # returns T


def run_steps[T](steps: Steps[T]) -> T:
    """Run `steps` without a pause, and return their result."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result
