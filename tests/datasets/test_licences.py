from itertools import combinations

import pytest

from medunet_monai.datasets.licences import NON_COMMERCIAL, identifier, is_non_commercial, strictest

SPELLINGS = {
    "cc0-1.0": ["CC0", "cc0 1.0 Universal", "https://creativecommons.org/publicdomain/zero/1.0/"],
    "cc-by-4.0": ["CC BY", "CC-BY4.0", "Creative Commons Attribution 4.0 International"],
    "cc-by-sa-4.0": ["CC-BY-SA 4.0", "CCBYSA4.0"],
    "cc-by-nc-3.0": ["https://creativecommons.org/licenses/by-nc/3.0/"],
    "cc-by-nc-sa-2.0": ["Creative Commons Attribution-NonCommercial-ShareAlike 2.0", "cc_by_nc_sa_2.0"],
    "cc-by-nc-nd-4.0": ["CC BY-NC-ND 4.0"],
    "apache-2.0": ["Apache License, Version 2.0"],
    "gpl-3.0": ["GPLv3"],
    NON_COMMERCIAL: ["Noncommercial use", "for research purposes only", "MIT, not for commercial use"],
    "other": ["see the challenge's website", "hands off!"],
    None: ["", " unknown"],
}


@pytest.mark.parametrize("expected", SPELLINGS)
def test_spellings(expected):
    assert {identifier(text) for text in (expected, *SPELLINGS[expected])} == {expected}


@pytest.mark.parametrize(
    ("licences", "expected"),
    [
        ([], None),
        (["cc0-1.0", "mit"], "mit"),
        (["cc0-1.0", None], None),
        (["apache-2.0", "cc-by-4.0"], "cc-by-4.0"),
        (["cc-by-nc-sa-4.0", None], "cc-by-nc-sa-4.0"),
        (["cc-by-sa-4.0", "cc-by-nc-3.0"], "cc-by-nc-sa-4.0"),
        (["other", "cc-by-4.0"], "other"),
        (["other", "cc-by-nc-sa-4.0"], NON_COMMERCIAL),
    ],
)
def test_strictest(licences, expected):
    assert strictest(licences) == expected


def test_non_commercial_is_never_dropped_or_invented():
    for licences in (*combinations(SPELLINGS, 2), *combinations(SPELLINGS, 3)):
        in_steps = strictest([strictest(licences[:-1]), licences[-1]])
        expected = any(map(is_non_commercial, licences))
        assert is_non_commercial(strictest(licences)) == is_non_commercial(in_steps) == expected
