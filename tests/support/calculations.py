"""Reading a calculation as a user does."""

import ase.io
from places import INPUTS

import molrec_bridge as mrec

CALCULATIONS = INPUTS / "calculations"


def frames_of(*inputs, **options):
    mrec.convert(inputs, "read.mrec", force=True, **options)
    return ase.io.read("read.mrec", ":")


def method_of(record="read.mrec"):
    with mrec.open(record) as opened:
        return dict(opened.method)
