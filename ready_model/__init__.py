"""Makes the ready model again. README.md has the method."""
