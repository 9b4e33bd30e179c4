"""What `explain` says of a known bug is true of real releases."""

import pytest

from support import SAMPLES, compat, observe
from triton_compat.reports.analysis.explain.bugs import BUGS


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.message[:30])
def test_a_bug_is_met_and_fixed_where_the_table_says(tmp_path, bug):
    file, _, test = bug.case.partition("::")
    releases = [bug.releases[-1], *filter(None, [bug.fixed])]
    seen = observe(tmp_path, (SAMPLES / file).resolve(), releases, arch=[bug.target], args=["--", "-k", test])
    versions = {each.id: each.triton for each in seen.results.environments}
    cells = {(cell.case, versions[cell.environment]): cell for cell in seen.results.results}
    met = [cell for cell in cells.values() if cell.failure and bug.message in cell.failure.message]
    assert {versions[cell.environment] for cell in met} == {bug.releases[-1]}

    said = compat("explain", seen.folder / met[0].log).stdout
    assert f"met this error on Triton {', '.join(bug.releases)} for {bug.target}." in said
    if bug.fixed:
        assert {cells[cell.case, bug.fixed].standing for cell in met} == {"holds"}
        assert f"{bug.fixed} is the first that is free of it" in said
