"""LiteRT's `.tflite` files as ordinary ops."""
