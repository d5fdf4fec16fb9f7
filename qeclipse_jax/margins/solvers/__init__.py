"""Methods that propose a certificate. Nothing that they compute is trusted."""
