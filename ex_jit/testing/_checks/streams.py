"""Streams, events, callbacks and `await`."""

import asyncio
import queue
import threading
import time

import ex_jit
from ex_jit.testing._base import PATIENCE, Checks, Kernels, churned, integers


class StreamChecks(Checks):
    def test_stream_runs_in_order(self, device: ex_jit.Device, kernels: Kernels) -> None:
        stream, data = device.stream(), device.zeros(3, "i4")
        for digit in range(1, 10):
            kernels.advance(data, 10, digit, stream)
        stream.synchronize()
        assert data.numpy().tolist() == [123456789] * 3

    def test_synchronize_waits(self, device: ex_jit.Device, kernels: Kernels) -> None:
        host, stream = integers(0), device.stream()
        mapped = device.map_host(host)
        for value, wait in enumerate([stream.synchronize, device.synchronize]):
            host[0] = value
            kernels.churn(mapped, stream)
            wait()
            assert host[0] == churned(value)

    def test_stream_waits_for_an_event(self, device: ex_jit.Device, kernels: Kernels) -> None:
        kernels.load("churn", "advance")
        first, second, data = device.stream(), device.stream(), device.array(integers(1))
        kernels.churn(data, first)
        second.wait(first.record())
        kernels.advance(data, -1, 0, second)
        assert data.numpy(stream=second)[0] == -churned(1)

    def test_polling_alone_finishes_an_event(self, device: ex_jit.Device, kernels: Kernels) -> None:
        host, stream = integers(2), device.stream()
        mapped = device.map_host(host)
        kernels.churn(mapped, stream)
        event, deadline = stream.record(), time.monotonic() + PATIENCE
        while not event.done():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        assert host[0] == churned(2)

    def test_elapsed_time(self, device: ex_jit.Device, kernels: Kernels) -> None:
        stream, data = device.stream(), device.zeros(1, "i4")
        began = time.perf_counter()
        start = stream.record()
        kernels.churn(data, stream)
        end = stream.record()
        end.synchronize()
        assert start.done() and end.done()
        assert 0 < start.elapsed_ms(end) <= (time.perf_counter() - began) * 1e3 + 1

    def test_callbacks_run_in_order_after_the_work(self, device: ex_jit.Device, kernels: Kernels) -> None:
        host, stream = integers(3), device.stream()
        mapped = device.map_host(host)
        seen: queue.Queue[tuple[str, int]] = queue.Queue()
        kernels.churn(mapped, stream)
        event = stream.record()
        event.add_done_callback(lambda _: seen.put(("first", host[0])))
        event.add_done_callback(lambda _: seen.put(("second", host[0])))
        assert seen.get(timeout=PATIENCE) == ("first", churned(3))
        assert seen.get(timeout=PATIENCE) == ("second", churned(3))

    def test_callback_on_a_finished_event(self, device: ex_jit.Device) -> None:
        event = device.stream().record()
        event.synchronize()
        seen: queue.Queue[object] = queue.Queue()
        event.add_done_callback(seen.put)
        assert seen.get(timeout=PATIENCE) is event

    def test_callback_may_use_the_device(self, device: ex_jit.Device, kernels: Kernels) -> None:
        """Inside a driver's own callback this would be forbidden, or would deadlock."""
        stream, data = device.stream(), device.array(integers(4))
        seen: queue.Queue[int] = queue.Queue()

        def negate(_: object) -> None:
            kernels.advance(data, -1, 0, stream)
            seen.put(data.numpy(stream=stream)[0])

        kernels.churn(data, stream)
        stream.record().add_done_callback(negate)
        assert seen.get(timeout=PATIENCE) == -churned(4)

    def test_await_resumes_on_the_callers_loop(self, device: ex_jit.Device, kernels: Kernels) -> None:
        async def churn_twice(value: int) -> tuple[int, int]:
            host, stream = integers(value), device.stream()
            mapped = device.map_host(host)
            for _ in range(2):
                kernels.churn(mapped, stream)
                await stream.record()
            return host[0], threading.get_ident()

        async def main() -> list[tuple[int, int]]:
            return await asyncio.wait_for(asyncio.gather(*map(churn_twice, range(3))), PATIENCE)

        kernels.load("churn")
        assert asyncio.run(main()) == [(churned(churned(value)), threading.get_ident()) for value in range(3)]

    def test_cancelled_await_leaves_the_event_usable(self, device: ex_jit.Device, kernels: Kernels) -> None:
        stream, data = device.stream(), device.array(integers(5))
        kernels.churn(data, stream)
        event = stream.record()

        async def main() -> None:
            waiter = asyncio.ensure_future(event)
            await asyncio.sleep(0)
            waiter.cancel()
            await asyncio.wait_for(event, PATIENCE)

        asyncio.run(main())
        assert event.done()
        assert data.numpy(stream=stream)[0] == churned(5)
