"""What a variant has returned, on its way from a worker."""

import io
import pickle
import weakref
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_CLASS as _KEYS
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID as _CLASSES

from workbench.errors import WorkbenchError

# A larger pickle is sent as it lies.
_SMALL_BYTES = 32 * 1024
# cloudpickle has a key for each class that has travelled by value. These began on this worker.
_own_classes = weakref.WeakSet[type]()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        """Sent back by value, a class of the notebook's would lose its methods to copies."""
        if isinstance(obj, type):
            if obj in _KEYS and obj not in _own_classes:
                return _class_with, (_KEYS[obj],)
            _own_classes.add(obj)
        return super().reducer_override(obj)


def _class_with(key: str) -> Any:
    return _CLASSES[key]


def pack(content: object) -> Any:
    if content is None:
        return None
    try:
        _Pickler(file := io.BytesIO(), protocol=5).dump(content)
    except Exception as error:
        raise WorkbenchError(
            f"The {type(content).__name__} that it returns cannot leave the remote worker, since "
            f"it cannot be pickled ({error}). Return plain data, or call it with `on='cpu'`."
        ) from None
    return file.getvalue() if file.tell() <= _SMALL_BYTES else pickle.PickleBuffer(file.getbuffer())


def unpack(packed: Any) -> object:
    return pickle.loads(packed)
