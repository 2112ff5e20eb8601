"""The cmocka programs, so that one run selects and counts every test."""

import pytest

from harness import BUILD, TOP, run


@pytest.mark.parametrize("name", sorted(path.stem for path in TOP.glob("regress/unit/*.c")))
def test_unit(name):
    run([BUILD / "unit" / name], cwd=TOP)
