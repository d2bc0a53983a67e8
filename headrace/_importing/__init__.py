"""What the importers of ONNX's, TensorFlow's, LiteRT's and PyTorch's models share."""
