"""The public kernels. Each checks its arguments, and picks an engine and a program for them."""
