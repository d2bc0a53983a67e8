"""The passes that `pipeline.py` lists."""
