"""A folder for `sys.path`, through which spawned processes find headrace as `tensorflow`."""
