site_name: thalweg
site_description: Kafka Streams for Python, with Flink's sense of time
use_directory_urls: false  # so that site/index.html also works from a disk
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
not_in_nav: /source/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [service, topologies, state_stores]
          options:
            filters: ["!^_", "!^(of|on_topic|describe|verbatim)$"]  # these four are a serde's hooks for the runtime
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - index.md
  - Tutorials:
      - tutorials/first-app.md
      - tutorials/examples.md
      - tutorials/flights.md
  - How-to guides:
      - Writing an app:
          - how-to/enriching.md
          - how-to/card-fraud.md
          - how-to/chaining-apps.md
          - how-to/testing.md
          - how-to/from-faust.md
      - Connecting it:
          - how-to/pydantic.md
          - how-to/protobuf-and-json-schema.md
          - how-to/debezium.md
          - how-to/embedding.md
          - how-to/reading-state.md
          - how-to/delivering.md
          - how-to/order-service.md
      - Running it:
          - how-to/deployment.md
          - how-to/security.md
          - how-to/operations.md
          - how-to/live-page.md
          - how-to/logs-and-traces.md
          - how-to/replaying.md
          - how-to/upgrades.md
      - Growing it:
          - how-to/standbys.md
          - how-to/growing.md
          - how-to/rescaling.md
          - how-to/snapshots.md
  - Reference:
      - reference/streams.md
      - reference/tables.md
      - reference/windows.md
      - reference/aggregates.md
      - reference/joins.md
      - reference/patterns.md
      - reference/state.md
      - reference/destinations.md
      - reference/errors.md
      - reference/avro.md
      - reference/commands.md
      - reference/http.md
      - reference/metrics.md
      - reference/stored-formats.md
      - reference/compatibility.md
      - reference/benchmarks.md
      - reference/nexmark.md
      - reference/glossary.md
      - reference/from-the-jvm.md
      - Python API:
          - thalweg.dsl: reference/api/dsl.md
          - thalweg.service: reference/api/service.md
          - thalweg.testing: reference/api/testing.md
          - thalweg.sql: reference/api/sql.md
          - thalweg.faust: reference/api/faust.md
  - Explanation:
      - explanation/time.md
      - explanation/guarantees.md
      - explanation/architecture.md
      - explanation/ownership.md
      - explanation/contributing.md
      - explanation/performance.md
      - explanation/proof.md
