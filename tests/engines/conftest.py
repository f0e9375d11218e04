import functools

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402


@pytest.fixture(scope="module")
def cli(new_cli):
    return new_cli()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Takes a key of `harness.MODELS`, and gives that model's folder."""
    return functools.cache(lambda name: harness.make_model(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def expected(model):
    """Takes a key of `harness.MODELS`, and gives the reference for `harness.prompts()`."""
    return functools.cache(lambda name: harness.reference(model(name), harness.prompts()))
