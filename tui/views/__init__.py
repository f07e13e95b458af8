"""The five views. Each is imported when it is first shown, since some need NumPy."""
