"""StarPU's `tasks.rec` and `sched.rec`."""
