"""The validated data in `vendor-pins/`."""
