"""What runs inside Caffe's interpreter: Python 3.6 syntax, numpy and lmdb only."""

# The library clears this, since it loads the layers for the PyTorch engine and must never import Caffe.
IN_CAFFE = True
