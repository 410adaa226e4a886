import pytest

import litmus
import required


@pytest.mark.parametrize("build", litmus.BUILDS, ids=str)
def test_exactly_the_vulnerable_cases_are_flagged(build):
    if build.compiler == "gcc":
        required.program(litmus.GCC, "gcc")
    cases = litmus.compiled(build)
    assert not cases.broken, "the compiler removed these cases' protection"
    assert min(len(cases.vulnerable), len(cases.protected)) >= 40

    flagged = litmus.flagged(cases)
    missed = sorted(cases.vulnerable - flagged.keys())
    noise = {name: findings for name, findings in flagged.items() if name in cases.protected}
    assert (missed, noise) == ([], {})
