"""All that is needed to write a topology. Only the names here are public."""

from thalweg.core.avro import Avro
from thalweg.core.codec import Serde
from thalweg.core.debezium import Debezium
from thalweg.core.destination import Delivery, Destination, RowsRefusedError, RowType
from thalweg.core.errors import FormatError, OutageError, RecordError, RefusedError, ThalwegError, TopologyError
from thalweg.core.java import Double, Integer, Long
from thalweg.core.json_schema import JsonSchema
from thalweg.core.policies import DeadLetter, Fail, Skip
from thalweg.core.protobuf import Protobuf
from thalweg.core.serdes import Format, Json
from thalweg.core.time import Time
from thalweg.core.values import Origin, Record, Stats, Windowed
from thalweg.dsl import agg
from thalweg.dsl.aggregator import Aggregator
from thalweg.dsl.durations import Ttl, days, hours, milliseconds, minutes, seconds
from thalweg.dsl.groups import Groups
from thalweg.dsl.joins import AsOf, Near
from thalweg.dsl.look_back import LookedBack
from thalweg.dsl.patterns import Matches, Pattern
from thalweg.dsl.processor import Context, Processed, Processor, SideOutput
from thalweg.dsl.sources import SourceOptions
from thalweg.dsl.state import Cell, Items, ListState, MapState, State, ValueState
from thalweg.dsl.store import Store
from thalweg.dsl.stream import Stream, WithLate
from thalweg.dsl.table import GlobalTable, Table
from thalweg.dsl.topic import Sink, Topic
from thalweg.dsl.topology import Resource, Topology
from thalweg.dsl.window_joins import SameWindow
from thalweg.dsl.window_kinds import Calendar, Count, Hopping, Session, Sliding, Tumbling
from thalweg.dsl.windows import Results, Windows

__all__ = [
    "Aggregator",
    "AsOf",
    "Avro",
    "Calendar",
    "Cell",
    "Context",
    "Count",
    "DeadLetter",
    "Debezium",
    "Delivery",
    "Destination",
    "Double",
    "Fail",
    "Format",
    "FormatError",
    "GlobalTable",
    "Groups",
    "Hopping",
    "Integer",
    "Items",
    "Json",
    "JsonSchema",
    "ListState",
    "Long",
    "LookedBack",
    "MapState",
    "Matches",
    "Near",
    "Origin",
    "OutageError",
    "Pattern",
    "Processed",
    "Processor",
    "Protobuf",
    "Record",
    "RecordError",
    "RefusedError",
    "Resource",
    "Results",
    "RowType",
    "RowsRefusedError",
    "SameWindow",
    "Serde",
    "Session",
    "SideOutput",
    "Sink",
    "Skip",
    "Sliding",
    "SourceOptions",
    "State",
    "Stats",
    "Store",
    "Stream",
    "Table",
    "ThalwegError",
    "Time",
    "Topic",
    "Topology",
    "TopologyError",
    "Ttl",
    "Tumbling",
    "ValueState",
    "Windowed",
    "Windows",
    "WithLate",
    "agg",
    "days",
    "hours",
    "milliseconds",
    "minutes",
    "seconds",
]
