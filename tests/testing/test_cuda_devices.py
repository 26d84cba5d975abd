"""The conformance suite on the devices that run CUDA C++."""

import pytest
from cuda.bindings import driver

from ex_jit.testing import DeviceSuite


class TestCudaDevices(DeviceSuite):
    @pytest.fixture
    def lacks(self, device):
        if str(device).startswith("cpu"):
            return {"dmabuf", "cluster"}
        missing = set() if device.hardware.compute_capability >= (9, 0) else {"cluster", "dependent"}
        attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED
        _, has_dmabuf = driver.cuDeviceGetAttribute(attribute, 0)
        return missing if has_dmabuf else missing | {"dmabuf"}
