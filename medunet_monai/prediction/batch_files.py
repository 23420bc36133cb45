"""The files that cover a whole batch: the table, the page, colour tables, and the record that lists them."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from medunet_monai.io.atomic import write_text
from medunet_monai.io.colours import write_colour_tables
from medunet_monai.measuring.sizes import column_names
from medunet_monai.plan import Plan
from medunet_monai.prediction.naming import Names
from medunet_monai.prediction.page import write_page
from medunet_monai.prediction.records import read_own_json, write_own_json
from medunet_monai.prediction.summary import Row, write_volumes

RECORD, VOLUMES, PAGE = "batch.json", "volumes.csv", "report.html"


class BatchFiles:
    def __init__(self, names: Names, plan: Plan, provenance: dict[str, Any], *, colour_table: bool) -> None:
        self._plan, self._provenance = plan, provenance
        with TemporaryDirectory() as scratch:  # their usual names may be taken in the output folder
            tables = {
                path.name: path.read_text("utf-8") for path in write_colour_tables(plan.class_names, Path(scratch))
            }
        self._paths = {name: names.batch_path(name) for name in (RECORD, VOLUMES, PAGE, *tables)}
        ours = read_own_json(self._paths[RECORD]).get("outputs", ())
        # An earlier run's tables are renewed too: they must not name another bundle's classes.
        self._tables = {name: text for name, text in tables.items() if colour_table or self._paths[name].name in ours}

    def write(self, rows: Sequence[Row], *, failures: Sequence[str], skipped: Sequence[str]) -> Path:
        """Returns the page. The record comes first, so that a killed run's files are known to be ours."""
        outputs = [self._paths[name].name for name in (VOLUMES, PAGE, *self._tables)]
        write_own_json(self._paths[RECORD], {"outputs": outputs, "provenance": self._provenance, "failures": failures})
        for name, text in self._tables.items():
            write_text(self._paths[name], text)
        write_volumes(rows, column_names(self._plan), self._paths[VOLUMES])
        page = self._paths[PAGE]
        write_page(rows, plan=self._plan, provenance=self._provenance, failures=failures, skipped=skipped, path=page)
        return page
