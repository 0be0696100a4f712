"""What lies behind `records.convert`, `records.write` and `headrace.beam`."""
