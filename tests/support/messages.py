"""Protobuf classes, built as `protoc` would build them from .proto files."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

MONEY = """
name: "shop/money.proto" package: "shop" syntax: "proto3"
message_type { name: "Money" field { name: "cents" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL } }
"""
ORDERS = """
name: "shop/orders.proto" package: "shop" syntax: "proto3"
dependency: "shop/money.proto" dependency: "google/protobuf/timestamp.proto"
message_type { name: "OrderKey" field { name: "id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL } }
message_type {
  name: "Order"
  field { name: "item" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "price" number: 2 type: TYPE_MESSAGE type_name: ".shop.Money" label: LABEL_OPTIONAL }
  field { name: "at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }
  field { name: "lines" number: 4 type: TYPE_MESSAGE type_name: ".shop.Order.Line" label: LABEL_REPEATED }
  nested_type { name: "Line" field { name: "count" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL } }
}
"""
LONE = """
name: "lone.proto" package: "lone" syntax: "proto3"
message_type { name: "First" field { name: "id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL } }
message_type {
  name: "Second"
  field { name: "item" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  nested_type { name: "Inner" field { name: "count" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL } }
}
"""
"""A file that imports nothing."""


def classes(orders=ORDERS, names=("shop.OrderKey", "shop.Order", "shop.Order.Line")):
    """Returns the named classes, from a pool of their own."""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (MONEY, orders):
        pool.AddSerializedFile(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


OrderKey, Order, Line = classes()
First, Second, Inner = classes(LONE, ("lone.First", "lone.Second", "lone.Second.Inner"))
