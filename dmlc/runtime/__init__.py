"""Sessions, and the devices that run Programs."""
