import csv

import numpy as np
import pytest

from medunet_monai.tables import csv_original, csv_text, markdown_table


def test_markdown_keeps_text_inert():
    table = markdown_table(["a_b", "n"], [["<b>|[x](y)\n_z_", np.float32(0.5)], ["", float("nan")]])
    assert [" ".join(line.split()) for line in table.splitlines()[::2]] == [
        "| a_b | n |",
        r"| &lt;b&gt;\|\[x\](y) \_z\_ | 0.5000 |",
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-a", "@a", " =a", "'a"])
def test_csv_disarms_formulas_reversibly(text):
    header, row = csv.reader(csv_text([text, "n"], [[text, -1.5]]).splitlines())
    assert header[0] == row[0] == "'" + text
    assert (csv_original(row[0]), row[1]) == (text, "-1.5")
