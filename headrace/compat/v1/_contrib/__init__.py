"""`tf.contrib`. Each module loads when one of its names is first used."""
