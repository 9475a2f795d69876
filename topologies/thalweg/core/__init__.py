"""Values that every layer shares: time, batches, codecs and errors. Internal."""
