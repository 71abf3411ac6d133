"""The YAML spec language."""
