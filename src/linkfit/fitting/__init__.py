"""From a design and a family to a fit: estimates, their limits and their uncertainty."""
