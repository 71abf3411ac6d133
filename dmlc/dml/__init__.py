"""What DirectML is: its structs and enums, the Program that dmlc hands it, and its rules."""
