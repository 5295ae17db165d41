from importlib import import_module
from typing import TYPE_CHECKING, Any

from equipoise.version import __version__ as __version__

# The public names load on first use, so that the command line can show its help without importing NumPy.
if TYPE_CHECKING:
    from equipoise.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        api = import_module("equipoise.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'equipoise' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*import_module("equipoise.api").__all__, "__version__"]
