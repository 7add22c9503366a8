"""What runs inside Caffe's interpreter: Python 3.6 syntax, numpy and lmdb only."""
