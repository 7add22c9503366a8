"""Plain `caffe train`, `test` and `time`: what the launcher checks and arranges before the stock binary runs."""
