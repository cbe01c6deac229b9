"""How handles, tasks, codelets, runtimes and runs show themselves."""
