"""TensorFlow's stateless random numbers, in NumPy: the same seed gives the same bits.

The generator is Philox 4x32 with ten rounds (Salmon et al., 2011), which turns a counter and a key
into four random words of 32 bits. NumPy's own `Philox` is the 64-bit one, and gives other numbers.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_WORD = 0xFFFFFFFF
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SEED_KEY = 0x3EC8F720, 0x02461E29  # TensorFlow scrambles a seed with this fixed key.
# Process this many counters at a time, so that the working arrays fit in the CPU's cache.
_COUNTERS_AT_ONCE = 8192


def split(seed: np.ndarray, count: int) -> np.ndarray:
    """Derives `count` new seeds from `seed`, as `tf.random.split` does."""
    return _words(seed, count * seed.nbytes // 4).view(seed.dtype).reshape(count, 2)


def uniform(shape: Sequence[int], seed: np.ndarray, dtype: str) -> np.ndarray:
    """Matches `tf.random.stateless_uniform` in [0, 1): every bit of the mantissa is random."""
    if dtype == "float32":
        bits = _words(seed, math.prod(shape)).view(np.int32) & (2**23 - 1)
        return (bits.astype(dtype) * np.float32(2**-23)).reshape(shape)
    high, low = _words(seed, 2 * math.prod(shape)).reshape(-1, 2).T
    return ((high & (2**20 - 1)) * 2.0**-20 + low * 2.0**-52).reshape(shape)


def integers(shape: Sequence[int], seed: np.ndarray, limit: int) -> np.ndarray:
    """Matches `tf.random.stateless_uniform` for int32 values in [0, limit)."""
    return (_words(seed, math.prod(shape)) % limit).astype(np.int32).reshape(shape)


def _words(seed: np.ndarray, count: int) -> np.ndarray:
    halves = [(int(x) >> shift) & _WORD for x in seed for shift in (0, 32)]
    scrambled = _rounds(halves, _SEED_KEY)
    words = np.empty((-(-count // 4), 4), np.uint32)
    for start in range(0, len(words), _COUNTERS_AT_ONCE):
        part = words[start : start + _COUNTERS_AT_ONCE]
        numbers = np.arange(start, start + len(part), dtype=np.uint64)
        for column, values in enumerate(_rounds([numbers, 0, *scrambled[2:]], scrambled[:2])):
            part[:, column] = values
    return words.ravel()[:count]


def _rounds(counter: Sequence[Any], key: Sequence[int]) -> list[Any]:
    """Applies the ten Philox rounds. Arrays in `counter` are overwritten.

    Each 32-bit word is a Python int or a uint64 array, so that the product of two words fits.
    """
    (a, b, c, d), (first_key, second_key) = counter, key
    for _ in range(10):
        a *= _MULTIPLIERS[0]
        c *= _MULTIPLIERS[1]
        b ^= first_key
        b ^= c >> 32
        d ^= second_key
        d ^= a >> 32
        a &= _WORD
        c &= _WORD
        a, b, c, d = b, c, d, a
        first_key = (first_key + _KEY_STEPS[0]) & _WORD
        second_key = (second_key + _KEY_STEPS[1]) & _WORD
    return [a, b, c, d]
