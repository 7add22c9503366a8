"""Run folders, and the driver that fills them through either engine."""
