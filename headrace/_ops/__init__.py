"""The ops that are imported when first used. Each is a formula over primitives."""
