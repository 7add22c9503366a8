"""The same as `d2c predict`."""

from d2c.cli import run_tool

if __name__ == "__main__":
    run_tool("predict")
