"""Code that imports IREE's compiler. It runs only in a worker process."""
