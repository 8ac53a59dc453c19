"""Plans and runs the papers' tables, and compares finished runs with them and each other."""
