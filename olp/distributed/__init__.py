"""Training on several cores or machines, with Dask. It needs the extra ``dask``."""

import importlib.util as _util

if _util.find_spec("dask") is None:
    raise ImportError('olp.distributed needs Dask. In olp\'s folder: pip install ".[dask]"')

from olp.distributed._fit import fit

__all__ = ["fit"]
