"""NVIDIA cards, for any module: finding them, and sharing them."""
