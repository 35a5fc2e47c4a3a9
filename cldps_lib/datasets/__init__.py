"""What networks learn from, and what notebooks measure on."""
