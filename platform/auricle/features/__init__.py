"""Front ends, encoders, extraction and the Parquet store."""

from auricle.features import catalog as catalog
from auricle.features.encoder import ENCODERS, EncoderConfig, VideoEncoderConfig, register

__all__ = ["ENCODERS", "EncoderConfig", "VideoEncoderConfig", "register"]
