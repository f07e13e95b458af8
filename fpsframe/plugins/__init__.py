"""What a module is to the framework: its declaration, its finding, and what CONF and RUN get."""
