"""Graph passes, one to a file. `pipeline.py` orders them."""
