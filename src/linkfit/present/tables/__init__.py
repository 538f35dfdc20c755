"""Tables for papers: of models side by side, and of any other result."""
