"""The parts of `tf.keras` that a graph-mode script uses without a Keras model."""
