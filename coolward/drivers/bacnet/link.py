"""Present values with their status flags, and commands at one priority."""

import math
from collections.abc import Sequence

import numpy as np
from bacpypes3.basetypes import PropertyIdentifier
from bacpypes3.primitivedata import Atomic, Enumerated, Null, Real, Tag, TagClass, TagNumber, Unsigned

from coolward.drivers.bacnet.device import Device
from coolward.drivers.bacnet.reads import Answer, Garbled, ReadMany, Refusal, Wanted, number_of
from coolward.drivers.link import Link, LinkError, Links, Masked, Polled
from coolward.site.protocols.bacnet import BacnetConnection, BacnetObject

POLLS_TO_RELEARN = 100
"""Refused requests are tried whole again this often, since a device may refuse good ones while it starts."""

_VALUE_AND_FLAGS = int(PropertyIdentifier.presentValue), int(PropertyIdentifier.statusFlags)
_READING_BYTES = 23
# In-alarm, 0x80, is not among them: an inlet that is too hot is the reading that matters most.
_BAD_FLAGS = {0x40: "fault", 0x20: "overridden", 0x10: "out-of-service"}
_ANY_BAD_FLAG = sum(_BAD_FLAGS)
_OWNERS = {
    1: "manual life safety",
    2: "automatic life safety",
    5: "critical equipment control",
    6: "minimum on/off time",
    8: "manual operator",
}


def reading_of(value: Answer, flags: Answer) -> float | str:
    """A good value, or why there is none."""
    if isinstance(value, Refusal):
        return f"cannot be read: {value.reason}"
    if isinstance(flags, Refusal):
        return f"has status flags that cannot be read: {flags.reason}"
    if len(flags) != 1 or not _is(flags[0], TagNumber.bitString) or len(bits := flags[0].tag_data) != 2 or bits[0] > 4:
        return "has malformed status flags"
    if bits[1] & _ANY_BAD_FLAG:
        return f"is flagged {' and '.join(name for bit, name in _BAD_FLAGS.items() if bits[1] & bit)}"
    number = number_of(value)
    return number if number is not None and math.isfinite(number) else "holds something other than a number"


def _is(tag: Tag, kind: int) -> bool:
    return tag.tag_class is TagClass.application and tag.tag_number == kind


def _encoded(point: BacnetObject, raw: float) -> Atomic:
    if point.family == "analog":
        if abs(raw) <= 3.4e38:
            return Real(float(np.float32(raw)))
    elif point.family == "binary":
        if raw in (0, 1):
            return Enumerated(int(raw))
    elif 0 <= raw <= 2**32 - 1:
        return Unsigned(round(raw))
    raise LinkError(f"{raw:g} does not fit {point.address}")


class BacnetLink(Link):
    def __init__(self, device: Device, priority: int, polled: Sequence[BacnetObject]) -> None:
        self._device = device
        self._priority = priority
        self._polled = [Wanted(point.identifier, _VALUE_AND_FLAGS) for point in polled]
        self._plans: dict[int, list[ReadMany]] = {}
        self._readers: dict[BacnetObject, ReadMany] = {}
        self._polls = 0

    async def poll(self) -> Polled:
        self._polls += 1
        if self._polls % POLLS_TO_RELEARN == 0 or not self._polled:
            self._device.forget()
        if (apdu_bytes := await self._device.identify()) not in self._plans:
            self._plans[apdu_bytes] = await self._device.plan(self._polled, _READING_BYTES)
        raw: list[float] = []
        for request in self._plans[apdu_bytes]:
            answers = await self._device.read(request)
            readings = map(reading_of, answers[::2], answers[1::2], strict=True)
            raw += [math.nan if isinstance(reading, str) else reading for reading in readings]
        return Polled(np.array(raw))

    async def read(self, point: BacnetObject, *, urgent: bool = False) -> float:
        if isinstance(reading := await self._reading(point, urgent), str):
            raise LinkError(f"{point.address} {reading}")
        return reading

    async def write(self, point: BacnetObject, raw: float, *, read_back: bool) -> None:
        if not point.writable:
            raise LinkError(f"{point.address} cannot be written: it is an input")
        value = _encoded(point, raw)
        if refusal := await self._device.command(point.identifier, value, self._priority):
            raise LinkError(f"the device refused the write to {point.address}: {refusal.reason}")
        if not read_back:
            return
        slots = await self._slots(point)
        held = await self.read(point, urgent=True) if slots is None else slots.get(self._priority)
        if held != (sent := float(value)):
            place = point.address if slots is None else f"priority {self._priority} of {point.address}"
            raise LinkError(f"{place} holds {'nothing' if held is None else f'{held:.9g}'} after a write of {sent:.9g}")
        if masking := self._masking(point, slots):
            raise Masked(masking)

    async def relinquish(self, point: BacnetObject) -> bool:
        if not point.writable or await self._priority_array(point) is None:
            return False
        refusal = await self._device.command(point.identifier, Null(()), self._priority)
        if (slots := await self._slots(point)) is None or self._priority in slots:
            why = f": {refusal.reason}" if refusal else ""
            raise LinkError(f"priority {self._priority} of {point.address} is not empty after a relinquish{why}")
        return True

    async def is_masked(self, point: BacnetObject) -> bool:
        return self._masking(point, await self._slots(point)) is not None

    async def explain(self, point: BacnetObject) -> str | None:
        try:
            if isinstance(reading := await self._reading(point, urgent=False), str):
                return f"{point.address} {reading}"
            return self._masking(point, await self._slots(point)) if point.writable else None
        except LinkError as error:
            return str(error)

    async def aclose(self) -> None:
        """Its port is closed by whoever shares it."""

    async def _reading(self, point: BacnetObject, urgent: bool) -> float | str:
        request = self._readers.setdefault(point, ReadMany([Wanted(point.identifier, _VALUE_AND_FLAGS)]))
        return reading_of(*await self._device.read(request, urgent=urgent))

    async def _priority_array(self, point: BacnetObject) -> Answer | None:
        """None only if the device says that there is none."""
        answer = await self._device.read_one(Wanted(point.identifier, (PropertyIdentifier.priorityArray,)), urgent=True)
        return None if answer == Refusal("unknown-property") else answer

    async def _slots(self, point: BacnetObject) -> dict[int, float] | None:
        """What each priority that is in use holds."""
        if (array := await self._priority_array(point)) is None:
            return None
        if isinstance(array, Refusal):
            raise LinkError(f"the priority array of {point.address} cannot be read: {array.reason}")
        if len(array) != 16:
            raise Garbled
        numbers = {slot: number_of([tag]) for slot, tag in enumerate(array, 1) if not _is(tag, TagNumber.null)}
        return {slot: math.nan if number is None else number for slot, number in numbers.items()}

    def _masking(self, point: BacnetObject, slots: dict[int, float] | None) -> str | None:
        if not slots or (strongest := min(slots)) >= self._priority:
            return None
        owner = f" ({_OWNERS[strongest]})" if strongest in _OWNERS else ""
        return (
            f"{point.address} is held at {slots[strongest]:g} by priority {strongest}{owner}, "
            f"which masks our priority {self._priority}"
        )


def open_link(connection: BacnetConnection, timeout_s: float, polled: Sequence[BacnetObject], links: Links) -> Link:
    return BacnetLink(Device(connection, timeout_s, links), connection.priority, polled)
