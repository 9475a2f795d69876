"""What `thalweg import-faust` reads, checks and makes of a Faust app. Nothing here writes to Kafka."""
