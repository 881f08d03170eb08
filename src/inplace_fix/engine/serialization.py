"""Serialize cache values as MessagePack, guided by type annotations, and hash cache keys."""

import logging
from dataclasses import fields, is_dataclass
from hashlib import blake2b

from msgspec import DecodeError, msgpack

logger = logging.getLogger(__name__)


def encode_value(value: object) -> bytes | None:
    """Return None if `value` contains a lone surrogate or an integer wider than 64 bits."""
    try:
        return msgpack.encode(value)
    except (UnicodeEncodeError, OverflowError) as error:
        logger.debug("a %s cannot be cached: %s", type(value).__name__, error)
        return None


def decode_value[T](data: bytes, decoder: msgpack.Decoder[T]) -> T | None:
    """Return None if `data` does not match the type of `decoder`."""
    try:
        return decoder.decode(data)
    except DecodeError as error:
        logger.debug("a cached value is invalid: %s", error)
        return None


def compute_cache_key(value: object) -> str:
    return blake2b(ascii(_normalize_value(value)).encode(), digest_size=12).hexdigest()


def _normalize_value(value: object) -> object:
    """Sort sets, whose order differs between processes. msgspec cannot sort a set of enums."""
    if isinstance(value, set | frozenset):
        return sorted(map(_normalize_value, value), key=ascii)
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value]
    if isinstance(value, dict):
        return [_normalize_value(item) for item in value.items()]
    if is_dataclass(value):
        return [_normalize_value(getattr(value, field.name)) for field in fields(value)]
    return value
