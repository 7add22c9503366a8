"""This folder is Caffe's PYTHONPATH. It exposes the layers without the site-packages around them."""

import os

IN_CAFFE = True
__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
