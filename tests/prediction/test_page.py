import os
import re
from html.parser import HTMLParser

import numpy as np

from medunet_monai.io.write import write_scan
from medunet_monai.plan import Plan
from medunet_monai.prediction import page
from medunet_monai.scan import Scan
from tests.prediction.sites import voxels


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


def test_studies_stay_together_with_doubts_above_cuts_and_other_body_parts_last(site):
    plan = Plan(class_names=("air", "organ"), volumes_ml=(None, (0.2, 0.9)))
    site.add("a.nii")
    site.add_series("study/brain", 1, size=0)
    site.add_series("study/good", 2, size=5)
    site.run(plan=plan)
    site.add("cut.nii", size=12)
    site.add_series("study/small", 3, size=1)
    result = site.run(plan=plan)
    html = result.report.read_text(encoding="utf-8")
    assert re.findall(r"<h4>(\S+)", html) == ["study/small", "study/good", "cut", "a", "study/brain"]
    assert (result.flagged, re.findall(r"<h3>(\S+)", html)) == (1, ["study"])
    assert site.table("case", "status", "organ status") == [
        ("a", "ok", "whole"),
        ("cut", "ok", "cut"),
        ("study/brain", "no_organs", "absent"),
        ("study/good", "ok", "whole"),
        ("study/small", "check", "doubtful"),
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
    assert site.table("case", "status", "'@<i>")[:2] == [("<s>.mgz", "failed", ""), (f"'{name}", "ok", "0.24")]


def test_past_its_size_the_page_links_to_previews(site, monkeypatch):
    monkeypatch.setattr(page, "EMBEDDED_PREVIEWS", 1)
    site.add("a.nii")
    site.add("b:#/c.nii")
    parsed = Page(site.run().report)
    assert parsed.tags.count("img") == 1
    assert "./b%3A%23/c_preview.png" in parsed.addresses


def test_each_kind_of_input_gets_its_own_unit_and_each_frame_a_line(site):
    affine = np.diag([1.0, 2, 5, 1])
    write_scan(Scan(voxels=voxels(4)[None, ..., 2:3], affine=affine, spatial_dims=2), site.input / "flat.nii")
    write_scan(Scan(voxels=np.stack([voxels(1), voxels(2)]), affine=affine), site.input / "frames.nii")
    site.add_picture("picture.png")
    site.run(plan=Plan(class_names=("air", "organ", "organ")))
    assert [(row["case"], row["frame"], row["organ (1)"], row["unit"]) for row in site.table()] == [
        ("flat", "1", "32.0", "mm2"),
        ("frames", "1", "0.08", "mL"),
        ("frames", "2", "0.16", "mL"),
        ("picture", "1", "16", "pixels"),
    ]
