"""Exact, fast similarity and collaborative filtering. `__init__.pyi` lists the public names."""

import lazy_loader

__version__ = "0.2.0"

# Names are imported on first use, so that `fastcf --help` waits for neither Numba nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
