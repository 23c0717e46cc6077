"""Writes traces as docs/traces.md describes them, without the product's own writer."""

import struct
import zlib

PAGE = 4096
FORWARD, BACKWARD, NO_GRAD = range(3)
GONE, RESIDENT, WRITING, STORED, READING = range(5)


def numbers(*values):
    made = bytearray()
    for value in values:
        while value >= 0x80:
            made.append(value & 0x7F | 0x80)
            value >>= 7
        made.append(value)
    return bytes(made)


class Trace:
    """Each call adds records at the present moment. Times are in microseconds."""

    def __init__(self):
        self.records = bytearray()
        self._unwritten = {"job": 0, "wall": 0}
        self._ids = {64: {}, 65: {}, 66: {None: 0}}

    def _sized(self, tag, body):
        self.records += numbers(tag, len(body)) + body

    def _id(self, tag, name):
        if name not in self._ids[tag]:
            self._ids[tag][name] = len(self._ids[tag])
            self._sized(tag, name if isinstance(name, bytes) else name.encode())
        return self._ids[tag][name]

    def _since(self, clock):
        elapsed, self._unwritten[clock] = self._unwritten[clock], 0
        return elapsed

    def work(self, time):
        for clock in self._unwritten:
            self._unwritten[clock] += time

    def module(self, name):
        self._sized(67, numbers(self._id(66, name)))

    def label(self, part, name):
        self._sized(68, numbers(self._id(66, name), 1, part))

    def allocate(self, part, size, phase=FORWARD, scope=1):
        self.records += numbers(4 * phase, self._since("job"), scope, 1, part, size // PAGE)
        self.place(part, RESIDENT)

    def free(self, part):
        self.records += numbers(1, self._since("job"), 1, part)
        self.place(part, GONE)

    def begin(self, operator, *parts, phase=FORWARD, trainable=()):
        uses = [n for at, part in enumerate(parts) for n in (part, 8 * at + (part in trainable))]
        operator = self._id(64, operator)
        self.records += numbers(2 + 4 * phase, self._since("job"), 1, operator, len(parts), *uses)

    def end(self):
        self.records += numbers(3, self._since("job"), 1)

    def place(self, part, place, tier="disk"):
        where = place + (8 * self._id(65, tier) if place >= WRITING else 0)
        self._sized(69, numbers(self._since("wall"), part, where))

    def evict(self, part, time, tier="disk"):
        self.place(part, WRITING, tier)
        self.work(time)
        self.place(part, RESIDENT)
        self.place(part, STORED, tier)

    def stall_for(self, part, time, tier="disk"):
        self.place(part, READING, tier)
        self._unwritten["wall"] += time
        self.place(part, RESIDENT)
        self.stall(part, time)

    def stall(self, part, length):
        self._sized(70, numbers(self._since("wall"), length, part + 1))

    def conditions(self, budget, reserved, moved=0, speed=0):
        self._sized(71, numbers(self._since("wall"), budget, reserved, moved, speed, 0, 2))

    def take(self):
        """The records so far, as a batch."""
        batch, self.records = bytes(self.records), bytearray()
        return batch

    def save(self, path, *earlier):
        self._sized(72, b"")
        checksum = 0
        with open(path, "wb") as file:
            file.write(b"TIERLINE TRACE\n\2")
            for batch in (*earlier, self.take()):
                checksum = zlib.crc32(batch, checksum)
                header = struct.pack("<II", len(batch), checksum)
                file.write(header + struct.pack("<I", zlib.crc32(header)) + batch)
        return path
