"""The same as `d2c make-lmdb`."""

from d2c.cli import run_tool

if __name__ == "__main__":
    run_tool("make-lmdb")
