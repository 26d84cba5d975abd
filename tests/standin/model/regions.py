"""The ranges of memory that the GPUs can reach. The CPU device holds them, and checks each kernel access."""

import struct

from tests.standin.model.state import machine, require, thread

HOST_KINDS = ("pinned", "managed", "registered")


class Region:
    """`address` is what the driver's caller uses, and `cpu_address` what a kernel on the CPU device does."""

    def __init__(self, kind, buffer, *, skip=0):
        self.kind = kind
        self.buffer = buffer
        self.context = thread.context
        self.nbytes = buffer.nbytes - skip
        self.cpu_address = buffer.address + skip
        self.host_address = buffer.host_address if kind in HOST_KINDS else None
        # With unified addressing, these two kinds have one address for the host and the GPUs.
        self.address = self.host_address if kind in ("pinned", "managed") else self.cpu_address
        self.ready = True
        self.free_is_queued = False
        self.removed = False
        machine.regions.append(self)

    def remove(self):
        self.removed = True
        machine.regions.remove(self)
        if self.kind != "variable":
            machine.cpu.free(self.buffer)

    def check_use(self):
        """At the time when queued work runs."""
        if self.removed:
            machine.violate(f"Queued work used {self.kind} memory after it was freed.", "ILLEGAL_ADDRESS")
        if not self.ready:
            machine.violate("Queued work used memory before its allocation had run.", "ILLEGAL_ADDRESS")


def at(address):
    return next((region for region in machine.regions if 0 <= address - region.address < region.nbytes), None)


def at_host(address):
    for region in machine.regions:
        if region.host_address and 0 <= address - region.host_address < region.nbytes:
            return region
    return None


def holding(address, nbytes, context=None):
    """The region with the whole of a range that a copy names."""
    region = at(address)
    require(region and address + nbytes <= region.address + region.nbytes)
    if region.free_is_queued:
        machine.violate("A copy was queued on memory whose free had been queued.")
    require(region.kind in HOST_KINDS or region.context is (context or thread.context))
    return region


def resolve_pointers(parameter, context):
    """A parameter's bytes for the CPU device. Any aligned word that points into a region is a pointer."""
    resolved = bytearray(parameter)
    for offset in range(0, len(parameter) - 7, 8):
        (word,) = struct.unpack_from("<Q", parameter, offset)
        if region := at(word):
            region.check_use()
            if region.kind not in HOST_KINDS and region.context is not context:
                machine.violate("A kernel was given memory of another context.", "ILLEGAL_ADDRESS")
            struct.pack_into("<Q", resolved, offset, word - region.address + region.cpu_address)
    return resolved
