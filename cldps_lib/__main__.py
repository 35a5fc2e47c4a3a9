"""`python -m cldps_lib`, which is how torchrun starts the command."""

from cldps_lib.cli import main

main()
