"""Reading sources and turning them into programs. It knows no cache and no driver."""
