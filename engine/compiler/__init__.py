"""From a run of primitives to a schedule of loop nests. `pipeline` lists the passes."""
