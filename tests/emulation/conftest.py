import pytest


@pytest.fixture(autouse=True)
def _needs_the_emulator(emulator):
    pass
