import csv
import os
import re
from html.parser import HTMLParser

import numpy as np

from medunet_monai.io.write import write_scan
from medunet_monai.plan import Plan
from medunet_monai.prediction import page
from medunet_monai.scan import Scan


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def table(site):
    with (site.output / "volumes.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_worst_cases_come_first_including_those_of_an_earlier_run(site):
    plan = Plan(class_names=("air", "organ"), volumes_ml=(None, (0.2, 0.9)))
    site.add("a.nii")
    site.add("c.nii", size=1)
    site.run(plan=plan)
    site.add("b.nii", size=10)
    site.add("d.nii", size=0)
    result = site.run(plan=plan)
    assert result.flagged == 3
    assert re.findall(r"<h3>(\w)", result.report.read_text(encoding="utf-8")) == ["d", "c", "b", "a"]
    assert [(row["case"], row["status"], row["organ"]) for row in table(site)] == [
        ("a", "ok", "0.32"),
        ("b", "check", "0.8"),
        ("c", "check", "0.08"),
        ("d", "check", "0.0"),
    ]


def test_users_text_stays_text_and_nothing_is_fetched(site):
    name = '=1+1 <script>"&{{7}}é'
    site.add(f"{name}.nii")
    site.add("x.nii").rename(site.input / os.fsdecode(b"\xff.nii"))
    (site.input / "<u>.txt").write_text("text")
    (site.input / "<s>.mgz").write_text("text")
    result = site.run(plan=Plan(class_names=("air", "@<i>")), settings={"<em>": "<em>"})
    parsed = Page(result.report)
    assert not {"script", "u", "s", "i", "em", "link"} & set(parsed.tags)
    assert all(text in parsed.text for text in (name, "<u>.txt", "<s>.mgz", "@<i>", "not a medical device"))
    assert parsed.tags.count("img") == 2
    assert all(address.startswith(("#", "data:image/jpeg")) for address in parsed.addresses)
    assert (table(site)[0]["case"], table(site)[0]["'@<i>"]) == (f"'{name}", "0.32")
    assert table(site)[-1]["status"] == "failed"


def test_past_its_size_the_page_links_to_previews(site, monkeypatch):
    monkeypatch.setattr(page, "EMBEDDED_BYTES", 1)
    site.add("a.nii")
    site.add("b:#/c.nii")
    parsed = Page(site.run().report)
    assert parsed.tags.count("img") == 1
    assert "./b%3A%23/c_preview.png" in parsed.addresses


def test_each_kind_of_input_gets_its_own_unit_and_each_frame_a_line(site):
    affine = np.diag([1.0, 2, 5, 1])
    write_scan(Scan(voxels=site.voxels(4)[None, ..., 2:3], affine=affine, spatial_dims=2), site.input / "flat.nii")
    write_scan(Scan(voxels=np.stack([site.voxels(1), site.voxels(2)]), affine=affine), site.input / "frames.nii")
    site.add_picture("picture.png")
    site.run(plan=Plan(class_names=("air", "organ", "organ")))
    assert [(row["case"], row["frame"], row["organ (1)"], row["unit"]) for row in table(site)] == [
        ("flat", "1", "32.0", "mm2"),
        ("frames", "1", "0.08", "mL"),
        ("frames", "2", "0.16", "mL"),
        ("picture", "1", "16", "pixels"),
    ]
