"""Running a stored ONNX graph."""

import ctypes
import os
from typing import Any
from weakref import WeakSet

import numpy as np

_with_threads: WeakSet[Any] = WeakSet()


def open_session(graph: np.ndarray, *, threads: int = 1) -> Any:
    """An onnxruntime session. A forked process must open its own, if it is to have several threads."""
    # Without this, onnxruntime stores a device id and reports to its maker from the moment it is imported.
    # The environment is the only switch that it offers for that.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Our own threads need the cores next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # sizes differ from scan to scan
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph.tobytes(), options, providers=["CPUExecutionProvider"])
    if threads > 1:
        _with_threads.add(session)
    return session


def _never_close_inherited_sessions() -> None:
    """Closing one waits for its threads, which a fork does not copy: the child would hang as it exits."""
    for session in _with_threads:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_close_inherited_sessions)
