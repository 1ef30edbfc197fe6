"""Import another package's module without the dependencies that it loads but we do not use."""

import sys
from collections.abc import Collection
from importlib.util import find_spec, module_from_spec


def import_with_lazy_dependencies(name: str, dependencies: Collection[str]) -> None:
    """Import the submodule `name` as if it declared `__lazy_modules__ = dependencies` (PEP 810).

    Each of `dependencies` then loads when the module first uses it. Nothing happens if `name` has
    been imported already.
    """
    spec = None if name in sys.modules else find_spec(name)
    if spec is None or spec.loader is None:
        return
    module = module_from_spec(spec)
    vars(module)["__lazy_modules__"] = dependencies
    spec.loader.exec_module(module)
    # Only a complete module is published, so another thread's import never sees part of it.
    if sys.modules.setdefault(name, module) is module:
        setattr(sys.modules[spec.parent or ""], name.rpartition(".")[2], module)
