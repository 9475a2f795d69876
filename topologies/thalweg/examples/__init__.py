"""Small apps to run and to read. `python -m thalweg.examples` prints the folder of their sample input."""
