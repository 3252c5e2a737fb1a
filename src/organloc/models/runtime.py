"""Running a stored ONNX graph."""

import os
from typing import Any

import numpy as np


def open_session(graph: np.ndarray) -> Any:
    """An onnxruntime session on one thread. Callers run several inputs at once with ``thread_map``.

    That is as quick as the session's own threads, and those would hang a forked process as it exits.
    """
    # Without this, onnxruntime stores a device id and reports to its maker from the moment it is imported.
    # The environment is the only switch that it offers for that.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph.tobytes(), options, providers=["CPUExecutionProvider"])
