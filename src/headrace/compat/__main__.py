import sys

from headrace.compat.flux.command import main

sys.exit(main(sys.argv[1:]))
