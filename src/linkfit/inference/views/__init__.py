"""The numbers that plots draw, and that no other tool gives."""
