"""knok's Rust as Graphs: its functions are interpreted on tensors, as its build does."""
