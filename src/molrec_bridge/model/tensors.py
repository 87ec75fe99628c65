"""Symmetric tensors, such as a stress, as nine numbers or as Voigt's six."""

from __future__ import annotations

import numpy as np

from molrec_bridge.model.block import Array

#: Where xx, yy, zz, yz, xz and xy are among the nine numbers.
VOIGT = np.array([0, 4, 8, 5, 2, 1])
#: Where each of the nine is among those six.
FROM_VOIGT = np.array([0, 5, 4, 5, 1, 3, 4, 3, 2])


def rotated_tensor(tensor: Array, rotation: Array) -> Array:
    """A stress of 6 (Voigt) or 9 numbers, or rows of such, in the rotated frame."""
    if tensor.shape[-1:] == (6,):
        full = tensor[..., FROM_VOIGT]
        return rotated_tensor(full, rotation)[..., VOIGT]
    if tensor.shape[-1:] != (9,) and tensor.shape[-2:] != (3, 3):
        return tensor
    return np.asarray(rotation @ tensor.reshape(-1, 3, 3) @ rotation.T).reshape(tensor.shape)
