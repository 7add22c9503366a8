"""The PyTorch engine: the same solver and net files, with Caffe's semantics."""
