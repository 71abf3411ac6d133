"""The parts of Microsoft's headers that the device uses, under their own names. Tests hold each to the headers."""
