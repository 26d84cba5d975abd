"""One fully checked launch, for any arguments on any stream. `fastpath` repeats the common ones quickly."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from ex_jit.runtime import ordering
from ex_jit.runtime.lane import Lane
from ex_jit.runtime.packer import put_address
from ex_jit.runtime.shape import check_launch
from ex_jit.runtime.unit import LoadedKernel


class Call:
    """Making it does every check; `run` then queues it, any number of times.

    `shape` holds the keywords of `check_launch`.
    """

    def __init__(
        self, kernel: LoadedKernel, lane: Lane, args: Sequence[Any], shape: Mapping[str, Any]
    ) -> None:
        self.kernel = kernel
        self.lane = lane
        self.arguments, self.views = kernel.packer.pack(args, lane)
        self.launch = check_launch(kernel.entry, lane, **shape)
        self.device_views = [view for view in self.views.values() if not view.on_host]
        self.host_views = {index: view for index, view in self.views.items() if view.on_host and view.nbytes}
        kernel.code._resource.use_on(lane)

    def run(self) -> None:
        if self.launch is None:
            return
        if not self.host_views:
            ordering.submit(self.lane, self._queue, self.device_views, self.kernel.code)
            return
        from ex_jit.runtime import staging

        written = [self.kernel.packer.may_write(index, view) for index, view in self.host_views.items()]
        with staging.on_device(self.lane, list(self.host_views.values()), written) as addresses:
            for index, address in zip(self.host_views, addresses, strict=True):
                put_address(self.arguments, index, address)
            ordering.submit(self.lane, self._queue, self.device_views)

    def _queue(self, stream: int) -> None:
        launch = self.launch
        assert launch is not None
        if stream != launch.stream:  # an emulated graph replays all its streams' work on one
            launch = copy.copy(launch)
            launch.stream = stream
        self.kernel.function.prepare(launch, self.arguments)()
