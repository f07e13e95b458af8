"""The built-in modules. The core finds them by entry point, as it finds anyone else's."""
