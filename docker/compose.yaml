# Kafka, a source of sample clicks, and two instances of the `shop` example, with the live page at localhost:8080.
#   docker compose -f docker/compose.yaml up --scale app=3
name: thalweg

x-thalweg: &thalweg
  image: ${THALWEG_IMAGE:-thalweg:0.1.0}
  pull_policy: never
  environment:
    THALWEG_APP: thalweg.examples.shop:app
    THALWEG_BROKERS: kafka:9092
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  mem_limit: 512m
  depends_on:
    topics:
      condition: service_completed_successfully

x-orders: &orders
  <<: *thalweg
  profiles: [orders]
  image: ${THALWEG_ORDERS_IMAGE:-thalweg-orders:0.1.0}
  environment:
    THALWEG_APP: order_service:app
    THALWEG_BROKERS: kafka:9092
    DATABASE_URL: postgresql://postgres:example@postgres/reports
  volumes: [./orders:/app:ro]

services:
  kafka:
    image: ${THALWEG_KAFKA_IMAGE:-apache/kafka:4.4.0}
    environment:
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_NODE_ID: 0
      KAFKA_CONTROLLER_QUORUM_VOTERS: 0@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # Fifty of each, the default, make the first start slow.
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 2
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 2

  topics:
    <<: *thalweg
    build:
      context: ..
      dockerfile: docker/Dockerfile
    depends_on: [kafka]
    # Each try waits a few seconds for Kafka.
    entrypoint: &create-topics
      [sh, -c, "for _ in $$(seq 10); do thalweg topics --create --partitions 6 && exit; done; exit 1"]

  clicks:
    <<: *thalweg
    init: true
    entrypoint: [python, /sample_clicks.py]
    volumes: [./sample_clicks.py:/sample_clicks.py:ro]

  # Every instance can serve the page for the whole app, but only one can have the port. So this one is kept apart,
  # and `app` is free to scale.
  page:
    <<: *thalweg
    ports: ["127.0.0.1:${THALWEG_PAGE_PORT:-8080}:8080"]
    stop_grace_period: 2m

  app:
    <<: *thalweg
    stop_grace_period: 2m

  # The profile `orders`: a FastAPI service that joins Debezium's topics and keeps the result in PostgreSQL.
  #   docker compose -f docker/compose.yaml up --build orders
  postgres:
    profiles: [orders]
    image: ${THALWEG_POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_DB: reports
      POSTGRES_PASSWORD: example
    volumes: [./orders/reports.sql:/docker-entrypoint-initdb.d/reports.sql:ro]

  order-topics:
    <<: *orders
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {EXTRAS: "fastapi,pydantic,sql"}
    depends_on: [kafka]
    entrypoint: *create-topics

  order-changes:
    <<: *orders
    init: true
    entrypoint: [python, sample_changes.py]
    depends_on:
      order-topics:
        condition: service_completed_successfully

  orders:
    <<: *orders
    # The app waits for the database by itself.
    depends_on: [order-changes, postgres]
    entrypoint: [uvicorn, "order_service:api", --host, 0.0.0.0]
    ports: ["127.0.0.1:${THALWEG_ORDERS_PORT:-8000}:8000"]
    stop_grace_period: 2m
