"""Seeded generators of arbitrary frames."""

import numpy as np
import pytest

import molrec_bridge as mrec
from molrec_bridge import Block, Box, Frame

NAMES = ["E", "e", "a/b", "__x", "zarr.json", "", "offset", "é", "X", "mrec_fields", "step", "."]
DTYPES = ["f8", "f4", "f2", "i1", "u2", "i8", "u8", "?", "c8", "c16", "O"]


def seeds(every, everyday):
    """Only the first `everyday` seeds run with the README's tests."""
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in every[everyday:]]
    return [*every[:everyday], *slow]


def random_values(rng, dtype, shape):
    if dtype == "O":
        return rng.choice(np.array(["", "a", "é\n", "two words", "\0"], object), shape)
    if dtype == "?":
        return rng.random(shape) < 0.5
    if dtype[0] in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values = rng.normal(size=shape)
    special = rng.choice([np.nan, np.inf, -0.0], shape)
    return np.where(rng.random(shape) < 0.1, special, values).astype(dtype)


def random_meta_value(rng):
    choices = [
        *(1.5, float("nan"), -float("inf"), 7, 2**63, -(2**63), 2**80, True, False, "", "tëxt"),
        *(None, [1, 2.0, "x"], {"a": {"$": None}}, (1, 2), np.int32(5), "NaN"),
        *(rng.normal(size=n) for n in (3, 6, 9, 4)),
        np.array([1, 2**60, 3]),
        np.array([True, False, True]),
    ]
    return choices[rng.integers(len(choices))]


def random_box(rng):
    if rng.random() < 0.25:
        return None
    vectors = rng.normal(size=(3, 3)) if rng.random() < 0.6 else np.eye(3)
    vectors[:, rng.random(3) < 0.15] = 0
    return Box(vectors, rng.normal(size=3) * rng.integers(2), rng.random(3) < 0.5)


def random_frame(rng, count, width="f8", same_atoms=False):
    atoms = Block(count=count)
    if rng.random() < 0.9:
        atoms.update({axis: random_values(rng, width, count) for axis in "xyz"})
    for name in rng.choice(NAMES, rng.integers(4), replace=False).tolist():
        dtype = str(rng.choice(DTYPES))
        dtype = width if same_atoms and dtype[0] == "f" else dtype
        values = random_values(rng, dtype, (count, *[(), (), (2,), (2, 3), (0,)][rng.integers(5)]))
        if values.ndim == 1 and rng.random() < 0.3:
            values = np.ma.MaskedArray(values, rng.random(count) < 0.5)
        atoms[name] = values
    identity = np.random.default_rng(0) if same_atoms else rng
    atoms["element"] = identity.choice(np.array(["H", "O", ""], object), count)
    if count:
        atoms["res_id"] = np.r_[-3, identity.integers(-3, 9, count - 1)]
    frame = Frame({"atoms": atoms}, box=random_box(rng))
    if count and identity.random() < 0.7:
        ends = identity.integers(0, count, (2, identity.integers(3)), np.uint64)
        frame["bonds"] = {"atomi": ends[0], "atomj": ends[1]}
    if rng.random() < 0.3:
        shape = (2, 3, 2) if rng.random() < 0.8 else (1, 2, 2)
        frame["grid"] = Block({"density": random_values(rng, "f8", shape)}, shape=shape)
    if rng.random() < 0.2:
        frame["bare"] = Block(count=int(rng.integers(3)))
    frame.meta = {name: random_meta_value(rng) for name in rng.choice(NAMES, 3).tolist()}
    frame.step = int(rng.integers(-5, 50))
    frame.time = float(rng.normal()) if rng.random() < 0.7 else None
    return frame


def random_sequence(seed, same_atoms):
    rng = np.random.default_rng(seed)
    width = str(rng.choice(["f4", "f8"]))
    frames = []
    for _ in range(rng.integers(1, 14)):
        if frames and rng.random() < 0.2:
            frames.append(frames[-1])
        elif same_atoms:
            frames.append(random_frame(rng, 5, width, True))
        else:
            frames.append(random_frame(rng, int(rng.integers(6)), str(rng.choice(["f4", "f8"]))))
    return frames


def water(number, count=3, **meta):
    """A small frame whose every value follows from its number."""
    x = np.arange(count) + number / 8
    atoms = {"element": (["O", "H", "H"] * count)[:count], "x": x, "y": x + 1, "z": x + 2}
    frame = Frame({"atoms": atoms}, box=Box(np.diag([10.0 + number, 11, 12])), step=10 * number)
    frame.meta, frame.time = {"pe": -1.0 * number, **meta}, number / 4
    return frame


def write(path, frames, mode="w", **options):
    with mrec.open(path, mode, **options) as record:
        record.trajectory.extend(frames)
    return path


def frames_at(path):
    return list(mrec.open(path).trajectory)
