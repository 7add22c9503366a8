"""Finding, installing and launching BVLC Caffe, and its file formats."""
