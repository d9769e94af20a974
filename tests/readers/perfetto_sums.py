"""usage: perfetto_sums.py FILE EVENT

Reads a Perfetto export with Perfetto's own protobuf classes, and prints its sums as JSON.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def main(path: str, event: str) -> None:
    trace = Trace.FromString(Path(path).read_bytes())
    sums: Counter[str] = Counter()
    names: dict[int, str] = {}
    tracks: dict[int, str] = {}
    open_slices: dict[int, tuple[int, bool]] = {}
    switches: defaultdict[str, set[int]] = defaultdict(set)
    edges: defaultdict[str, set[int]] = defaultdict(set)
    rates: set[str] = set()

    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id != 0
        for name in packet.interned_data.debug_annotation_names:
            names[name.iid] = name.name
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor.name
        for switch in packet.ftrace_events.event:
            if switch.HasField("sched_switch"):
                switches[f"CPU {packet.ftrace_events.cpu} slices"].add(switch.timestamp)

        item, time = packet.track_event, packet.timestamp
        if item.type == TrackEvent.TYPE_COUNTER:
            rates.add(tracks[item.track_uuid])
        elif item.type == TrackEvent.TYPE_SLICE_END:
            start, is_slice = open_slices.pop(item.track_uuid)
            if is_slice:
                sums["duration_ns"] += time - start
                edges[tracks[item.track_uuid]] |= {start, time}
        elif item.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert item.track_uuid not in open_slices, "slices overlap"
            args = {names[arg.name_iid]: arg for arg in item.debug_annotations}
            is_slice = "lost_slices" not in args
            open_slices[item.track_uuid] = (time, is_slice)
            sums["slices"] += is_slice
            sums["idle_slices"] += "pid" in args and args["pid"].uint_value == 0
            if event in args:
                sums["measured"] += 1
                sums["count"] += args[event].uint_value
            for arg in args["hardirq"].dict_entries if "hardirq" in args else []:
                sums["hardirq"] += arg.uint_value * (names[arg.name_iid] == event)

    assert not open_slices, "a slice never ends"
    assert switches == edges, "the CPU lanes and the tracks disagree"
    assert rates, "there are no rate tracks"
    keys = ["slices", "measured", "duration_ns", "count", "hardirq", "idle_slices"]
    print(json.dumps({key: sums[key] for key in keys}))


if __name__ == "__main__":
    main(*sys.argv[1:])
