"""The entry point of xarray's `mrec` engine. xarray loads it to guess any file: keep it light."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from xarray import Dataset
from xarray.backends import BackendEntrypoint

from molrec_bridge.limits import Limits


class MolRecBackend(BackendEntrypoint):
    description = "Open the trajectory of a MolRec record"

    def guess_can_open(self, filename_or_obj: object) -> bool:
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        return os.fsdecode(filename_or_obj).rstrip("/").lower().endswith((".mrec", ".mrec.zip"))

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> Dataset:
        from molrec_bridge.options import Options
        from molrec_bridge.views.dataset import open_dataset

        options = Options(storage_options=storage_options, limits=limits or Limits())
        dataset = open_dataset(filename_or_obj, options)
        return dataset.drop_vars(drop_variables or [], errors="ignore")
