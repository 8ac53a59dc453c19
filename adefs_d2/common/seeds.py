"""Random streams named by what they decide, so that none depends on the order of work."""

import hashlib

import numpy as np


def derive_seed(*keys: int | str) -> int:
    """A 63-bit seed that depends on these keys alone."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*keys: int | str) -> np.random.Generator:
    """The random stream that these keys name."""
    return np.random.default_rng(derive_seed(*keys))


def seeded_share(count: int, share: float, *keys: int | str) -> np.ndarray:
    """Mark `share` of `count` items. With the same keys, a larger share contains a smaller."""
    return generator(*keys).permutation(count) < np.ceil(round(share * count, 6))
