"""Running a stored ONNX graph."""

from typing import Any

import numpy as np


def open_session(graph: np.ndarray) -> Any:
    """An onnxruntime session on one thread. Callers run several inputs at once with ``thread_map``."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph.tobytes(), options, providers=["CPUExecutionProvider"])
