"""Java's number serdes, held to Kafka's own classes; and when two serdes of the user's are the same."""

import math
import struct
import subprocess
from functools import partial

import msgspec
import pytest

from thalweg.core.errors import BadRecordError
from thalweg.core.serdes import codec_of
from thalweg.dsl import Double, Integer, Long, Topic, Topology
from thalweg.server.lookups import parse_key
from thalweg.testing import Driver
from thalweg.testing.kafka import kafka_jars
from thalweg.testing.kafka_node import find_java

NUMBERS = {
    "Long": [0, -1, 1_700_000_000_000, 2**63 - 1, -(2**63)],
    "Integer": [0, -1, 2**31 - 1, -(2**31)],
    "Double": [0.0, -0.0, 0.1, -1e308, math.inf, -math.nan],
}


@pytest.mark.slow
def test_the_bytes_are_those_of_kafkas_serializers(tmp_path):
    calls = [
        f'System.out.println(java.util.HexFormat.of().formatHex(new {name}Serializer().serialize("t", '
        f'{name}.valueOf("{str(number).replace("inf", "Infinity").replace("nan", "NaN")}"))));'
        for name, numbers in NUMBERS.items()
        for number in numbers
    ]
    program = tmp_path / "Main.java"
    program.write_text(
        "import org.apache.kafka.common.serialization.*; "
        f"class Main {{ public static void main(String[] arguments) {{ {' '.join(calls)} }} }}"
    )
    [jar] = kafka_jars().glob("*kafka-clients*.jar")
    written = subprocess.run([find_java(), "-cp", jar, program], capture_output=True, text=True, check=True).stdout
    ours = [(serde, number) for serde in (Long(), Integer(), Double()) for number in NUMBERS[type(serde).__name__]]
    assert [serde.encode(number).hex() for serde, number in ours] == written.split()
    read = [serde.decode(bytes.fromhex(data)) for (serde, _), data in zip(ours, written.split(), strict=True)]
    assert list(map(repr, read)) == [repr(number) for _, number in ours]


@pytest.mark.parametrize(
    ("serde", "value"), [(Long(), 2**63), (Integer(), 2**31), (Long(), 1.5), (Long(), True), (Double(), "1")]
)
def test_a_number_that_does_not_fit_is_a_bad_record(serde, value):
    with pytest.raises(BadRecordError, match="cannot be written as"):
        serde.encode(value)


def test_data_of_another_size_is_a_bad_record():
    with pytest.raises(BadRecordError, match="takes 8 bytes, and the data has 4"):
        Long().decode(Integer().encode(1))


def test_numbers_are_keys_of_joins_state_and_queries():
    names, visits = Topic("names", key=Long(), value=str), Topic("visits", key=Integer(), value=Long())
    out, app = Topic("out", key=Long(), value=Double()), Topology("app")
    table = app.table(names, name="names")
    app.stream(visits).group_by(lambda user: user, key=Long(), name="by").join(table, lambda _, name: len(name) / 2).to(
        out
    )
    with Driver(app, partitions=3) as driver:
        for user in range(6):
            driver.send(names, user, "x" * user)
            driver.send(visits, 1, user)
        driver.restart(lose_disk=True)
        assert sorted(driver.read(out)) == [(user, user / 2) for user in range(6)]
    assert parse_key(Long(), b"12345678") == (12345678, (12345678).to_bytes(8))


class Packed:
    __slots__ = ("layout",)

    def __init__(self, layout):
        self.layout = struct.Struct(layout)

    def encode(self, value):
        return self.layout.pack(value)

    def decode(self, data):
        return self.layout.unpack(data)[0]


class Text:
    def __init__(self, encoding):
        self.encode = lambda text: text.encode(encoding)
        self.decode = partial(str, encoding=encoding)


class Bound:
    def __init__(self, base):
        self.base, self.encode = base, self._write

    def _write(self, value):
        return b"%d" % (value + self.base)

    def decode(self, data):
        return int(data) - self.base


class Native:
    def __init__(self, of):
        self.encode, self.decode = msgspec.json.encode, msgspec.json.Decoder(of).decode


@pytest.mark.parametrize(
    ("made", "one", "other"), [(Packed, ">q", "<q"), (Text, "utf-8", "utf-16"), (Bound, 1, 2), (Native, int, str)]
)
def test_serdes_that_are_made_alike_are_equal(made, one, other):
    assert codec_of(made(one)) == codec_of(made(one))
    assert codec_of(made(one)) != codec_of(made(other))
