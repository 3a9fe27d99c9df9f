"""Settings that stop Auricle's libraries from contacting their makers."""

import os

REAL_HOME = "AURICLE_REAL_HOME"

_NO_CONTACT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def silence_telemetry() -> None:
    os.environ.update(_NO_CONTACT)
    # A private Ray starts under a stand-in HOME; its workers need the real one for caches and credentials.
    if home := os.environ.pop(REAL_HOME, None):
        os.environ["HOME"] = home
