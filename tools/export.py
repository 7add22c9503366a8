"""The same as `d2c export`."""

from d2c.cli import run_tool

if __name__ == "__main__":
    run_tool("export")
