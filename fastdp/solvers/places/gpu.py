"""An NVIDIA GPU."""

from __future__ import annotations

from typing import Any

from fastdp.model.dynamics import Dynamics
from fastdp.model.policies import Policy
from fastdp.operators import cuda
from fastdp.operators.device import DeviceFreeOperator, DeviceStoredOperator
from fastdp.solvers.places.base import Place


class Gpu(Place):
    keyword = "device="

    def __init__(self, threads: int | None) -> None:
        super().__init__(threads)
        self._device = cuda.cuda()

    def model(self, given: Any, discount: float | None) -> Any:
        if isinstance(given, Dynamics) and given.matrix_free is not False:
            return given.replace(discount=discount)
        return super().model(given, discount)

    def operator(self, model: Any, policy: Policy | None = None) -> Any:
        if isinstance(model, Dynamics):
            return DeviceFreeOperator(model, self._device, policy and policy.rule)
        return DeviceStoredOperator(super().operator(model, policy), self._device)
