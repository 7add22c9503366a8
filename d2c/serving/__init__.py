"""Using a model: the predictor and the ONNX export."""
