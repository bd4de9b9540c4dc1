"""Records as a primary and the commands write them."""

from mqtwin.schemas import records
from mqtwin.schemas.records import Header, read_header

GROUP = "g"


def seal(epoch, site="east", seeded=False):
    return read_header(records.seal(GROUP, epoch, site, seeded=seeded))


def chain(after, count, size=1, whole=True, time=1):
    """Frames that follow a seal or a frame."""
    frames = []
    for _ in range(count):
        epoch, last = (after.epoch + 1, 0) if after.kind == "seal" else (after.epoch, after.last)
        place = (epoch, last + 1, last + size)
        header = Header("frame", GROUP, after.site, *place, whole, time, after.hash)
        after = read_header(records.encode(header))
        frames.append(after)
    return frames
