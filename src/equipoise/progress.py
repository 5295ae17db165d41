"""Progress bars for long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0


@contextmanager
def progress(total: int, description: str) -> Iterator[Callable[[int], object]]:
    """Yields a function that counts finished steps. The bar shows only in a terminal or notebook, and not at once."""
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    with tqdm(
        total=total, desc=description, delay=QUIET_SECONDS, leave=False, disable=not watched, unit_scale=total > 100_000
    ) as bar:
        yield bar.update
