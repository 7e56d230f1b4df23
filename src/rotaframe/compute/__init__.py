"""Where and how work runs: the device, its precision, threads and deadlines."""
