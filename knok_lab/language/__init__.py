"""The tracer, tensors, signatures and the public ops."""
