"""TensorFlow's checkpoints, graphs and SavedModels, read and written without TensorFlow."""
