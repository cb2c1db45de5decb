"""One Read request that is sent again and again, and its replies as arrays.

The library encodes the request once, and decodes a reply whenever its shape is new. While replies differ from that
one only in numbers and times, those are picked straight from the bytes.
"""

import math
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import nodeid_from_binary, struct_from_binary, struct_to_binary

from coolward.drivers.link import LinkError
from coolward.drivers.opcua.session import is_good
from coolward.site.snapshot import Floats

CODES = dict(enumerate("?bBhHiIqQfd", 1))
"""As `struct` spells each variant type that is a number."""

# The bits of a DataValue's first byte (Part 6, 5.2.2.17) with the sizes of what follows its source time.
_SOURCE_TIME = 0x04
_AFTER_SOURCE_TIME = {0x08: 8, 0x10: 2, 0x20: 2}
_TICKS_PER_S = 1e7
_UNIX_EPOCH_S = 11_644_473_600  # ticks count from 1601


class _Array(bytes):
    """An encoded array. The library writes it as it would a ByteString: its length, and then its bytes."""

    count_: int

    def __len__(self) -> int:
        return self.count_


@dataclass
class _Request:
    TypeId: ua.NodeId = field(default_factory=lambda: ua.ReadRequest().TypeId)
    RequestHeader: ua.RequestHeader = field(default_factory=ua.RequestHeader)
    MaxAge: ua.Double = 0.0
    TimestampsToReturn: ua.TimestampsToReturn = ua.TimestampsToReturn.Source
    NodesToRead: ua.ByteString = b""


def number_code(value: ua.DataValue) -> str | None:
    """None unless it is one good number."""
    variant = value.Value
    return CODES.get(variant.VariantType.value) if variant and is_good(value) and not variant.is_array else None


class _Shape:
    def __init__(self, body: bytes, count: int) -> None:
        buffer = Buffer(body)
        if (results := int.from_bytes(buffer.read(4), "little")) != count:
            raise LinkError(f"the server gave {results} results for {count} nodes")
        self._fixed = np.ones(len(body), np.bool_)
        layout, laid, codes, timed, times_at = ["<"], 0, {}, [], []
        for slot in range(count):
            start = buffer.cur_pos
            code = number_code(struct_from_binary(ua.DataValue, buffer))
            end, mask = buffer.cur_pos, body[start]
            times = end - sum(size for bit, size in _AFTER_SOURCE_TIME.items() if mask & bit)
            if mask & _SOURCE_TIME:
                times -= 8
                timed.append(slot)
                times_at.append(times)
            self._fixed[times:end] = False
            if code:
                codes[slot] = code
                layout.append(f"{start + 2 - laid}x{code}")
                laid = start + 2 + struct.calcsize(f"<{code}")
                self._fixed[start + 2 : laid] = False
        self._frame = np.frombuffer(body, np.uint8) * self._fixed
        self.numbers = struct.Struct("".join(layout))
        self.good = np.array([*codes], np.intp)
        self.timed = np.array(timed, np.intp)
        self.time_bytes = np.array(times_at, np.intp)[:, None] + np.arange(8)
        self.floating = np.array([codes.get(slot) in ("f", "d") for slot in range(count)])

    def fits(self, body: bytes) -> bool:
        return len(body) == self._frame.size and np.array_equal(
            np.frombuffer(body, np.uint8) * self._fixed, self._frame
        )


class Batch:
    def __init__(self, nodes: Sequence[ua.NodeId]) -> None:
        self.nodes = nodes
        self._encoded = _Array(b"".join(struct_to_binary(ua.ReadValueId(node, AttributeIds.Value)) for node in nodes))
        self._encoded.count_ = len(nodes)
        self.shape: _Shape | None = None

    def request(self) -> object:
        return _Request(NodesToRead=self._encoded)

    def decode(self, reply: Buffer) -> tuple[Floats, Floats]:
        """Values, NaN unless good, and how far each source time is from the server's clock, in seconds."""
        if nodeid_from_binary(reply) != ua.NodeId(ObjectIds.ReadResponse_Encoding_DefaultBinary):
            raise LinkError("the server answered a read with something else")
        now = int.from_bytes(reply.copy().read(8), "little", signed=True)
        struct_from_binary(ua.ResponseHeader, reply).ServiceResult.check()
        body, count = reply.read(len(reply)), len(self.nodes)
        if not (self.shape and self.shape.fits(body)):
            self.shape = _Shape(body, count)
        raw, age_s = np.full(count, math.nan), np.zeros(count)
        raw[self.shape.good] = self.shape.numbers.unpack_from(body)
        stamps = np.frombuffer(body, np.uint8).take(self.shape.time_bytes).view("<i8").ravel()
        now_s = now / _TICKS_PER_S if now > 0 else time.time() + _UNIX_EPOCH_S
        # A stamp from the future proves no more than one from the past. Zero is no stamp.
        age_s[self.shape.timed] = np.abs(now_s - stamps / _TICKS_PER_S) * (stamps > 0)
        return raw, age_s
