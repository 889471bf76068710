import pytest


@pytest.fixture(scope="module")
def person(generator):
    return generator.person(0)


@pytest.fixture(scope="module")
def sample(generator, person):
    return generator.render(person)
