import pytest

import librds.testing


@pytest.fixture(autouse=True)
def _loop_transport():
    with librds.testing.loop_transport():
        yield
