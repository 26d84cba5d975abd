import pytest

from ex_jit.testing import DeviceSuite


class TestOpenCL(DeviceSuite):
    @pytest.fixture
    def device(self, opencl):
        return opencl

    @pytest.fixture
    def lacks(self):
        return {"exportable", "dmabuf", "variables", "cluster", "cooperative", "dependent"}
