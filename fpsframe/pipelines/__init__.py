"""Whole systems from one TOML file: `fps up`, `fps down` and `fps snapshot`."""
