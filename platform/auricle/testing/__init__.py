"""The conformance suites: what must hold for every model and encoder, a user's own included.

Each check raises AssertionError with what it found, so it can be the whole body of a test.
"""

from auricle.testing.encoders import check_encoder
from auricle.testing.models import check_model

__all__ = ["check_encoder", "check_model"]
