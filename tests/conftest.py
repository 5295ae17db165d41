import pytest

pytest.register_assert_rewrite("support")

from support import load  # noqa: E402


@pytest.fixture(scope="session")
def cohort():
    return load("cohort.csv")
