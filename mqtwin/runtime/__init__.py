"""What every job and command needs to run: signals, threads, log output and metrics."""
