"""Dask's workers as devices. The modules that import Dask are loaded only for `remote=`.

In the notebook, a `Cluster` has a `Connection` to each worker, and a `RemoteDevice` for each of
its memory nodes. On the worker, a `Session` serves that connection with a `WorkerNode` for each.
That connection is for what only Python can say. Operations and data go by a `Transport`.
"""
