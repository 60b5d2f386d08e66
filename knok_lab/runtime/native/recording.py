"""Notes when each thread works on each step, for a timeline. Native code: see `language.py`."""

from knok_lab.runtime.native.language import Words, call_at
from knok_lab.runtime.native.records import MOST_EVENTS, Dispatch, Recorded
from knok_lab.runtime.native.signals import now


def run_recorded(_: int, dispatch: Dispatch, workgroup: Words) -> None:
    """A kernel that runs another. A thread's workgroups of one launch make one event."""
    recorded = Recorded(dispatch.constants)
    start = now()
    call_at(recorded.kernel, 0, dispatch, workgroup)
    track = recorded.tracks[workgroup[1]]
    if track.count and track.events[track.count - 1].launched == recorded.launched:
        track.events[track.count - 1].stop = now()
    elif track.count < MOST_EVENTS:
        event = track.events[track.count]
        event.step = recorded.step
        event.launched = recorded.launched
        event.start = start
        event.stop = now()
        track.count += 1
