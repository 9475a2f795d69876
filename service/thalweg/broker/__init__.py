"""One narrow interface to Kafka, with a real and an in-memory form. Internal."""
